#include "cli/cluster/daemon.hpp"

#include "actors/services.hpp"
#include "base/child_process.hpp"
#include "base/errors.hpp"
#include "base/home.hpp"
#include "base/host_probe.hpp"
#include "base/run_program.hpp"
#include "base/small_files.hpp"
#include "base/text.hpp"

#include <csignal>
#include <fcntl.h>
#include <sstream>
#include <sys/file.h>
#include <unistd.h>

namespace troupe {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto stop_patience = 7 * shutdown_notice_interval;
constexpr auto kill_patience = 10s;

/// Names the file for `end_daemon`, since `down` is no parent and cannot get an exit status.
constexpr const char* loss_file_variable = "TROUPE_LOSS_FILE";

/// The record of the process that has this pid now. No other process, in this boot or a later one,
/// has the same.
std::string record_of(int pid) {
  const auto fields = process_stat(pid);
  const auto start_time = fields.empty() ? "" : fields.at(19);
  return "troupe-daemon 1 " + std::to_string(pid) + " " + start_time + " " +
         read_small_file("/proc/sys/kernel/random/boot_id").value_or("");
}

/// One daemon's files, held against any other `up` or `down`.
class daemon_files {
public:
  explicit daemon_files(const daemon_order& order) {
    if (!order.home.empty())
      ::setenv("TROUPE_HOME", order.home.c_str(), 1);
    home = troupe_home();
    stem_ = home / "clusters" / as_file_name(order.cluster) / as_file_name(host_name()) /
            as_file_name(order.name);
    make_private_folder(stem_.parent_path());
    lock_ = open(".lock");
    // On a file system without locks, only two commands at once are left unguarded.
    ::flock(lock_.get(), LOCK_EX);
  }

  fs::path path(const char* extension) const { return stem_.string() + extension; }

  unique_fd open(const char* extension) const {
    unique_fd file(::open(path(extension).c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
    if (!file)
      throw_errno("cannot open " + path(extension).string());
    return file;
  }

  /// The recorded process, if it still runs.
  std::optional<process_handle> live_process() const {
    const auto record = read_small_file(path(".pid")).value_or("");
    std::string word;
    int pid = 0;
    std::istringstream(record) >> word >> word >> pid;
    // Held first and checked then, so that the pid cannot change hands in between.
    process_handle process(pid);
    if (process.ends_within(0ms) || record != record_of(pid))
      return std::nullopt;
    return process;
  }

  daemon_answer answer(daemon_state state, const std::string& problem = "",
                       int64_t log_from = 0) const {
    constexpr size_t most_bytes = 4096;
    const auto log = read_tail(open(".log").get(), log_from);
    return {state, problem, path(".log"),
            log.substr(log.size() - std::min(log.size(), most_bytes))};
  }

  fs::path home;

private:
  fs::path stem_;
  unique_fd lock_;
};

void store_key(const fs::path& home, const std::string& key) {
  const auto file = home / "cluster.key";
  if (!fs::exists(file))
    publish_file(file, key + "\n", false);
  if (load_cluster_key(home).bytes != key)
    throw input_error(file.string() + " holds another key, which was left as it is; remove it if " +
                      "no other cluster needs it, or give this host another `home`");
}

int launch(const daemon_order& order, const daemon_files& files, int log) {
  for (const auto& entry : order.env) {
    const auto equals = entry.find('=');
    ::setenv(entry.substr(0, equals).c_str(), entry.substr(equals + 1).c_str(), 1);
  }
  ::setenv("TROUPE_HOME", files.home.c_str(), 1);
  ::setenv(loss_file_variable, files.path(".lost").c_str(), 1);
  fs::current_path(files.home);
  publish_file(files.path(".ini"), order.config, true);
  std::vector<std::string> command{fs::read_symlink("/proc/self/exe")};
  command.insert(command.end(), order.words.begin(), order.words.end());
  command.push_back("--config-file=" + files.path(".ini").string());
  const int pid = start_process(command, {.output = log, .errors = log, .tied = false});
  try {
    publish_file(files.path(".pid"), record_of(pid), true);
  } catch (const std::exception&) {
    ::kill(pid, SIGKILL); // `down` would never find it.
    throw;
  }
  return pid;
}

} // namespace

daemon_answer start_daemon(const daemon_order& order) {
  const daemon_files files(order);
  store_key(files.home, order.key);
  if (files.live_process())
    return files.answer(daemon_state::running);

  const auto log = files.open(".log");
  const auto log_from = ::lseek(log.get(), 0, SEEK_END);
  const process_handle process(launch(order, files, log.get()));
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(order.patience_ms);
  while (!process.ends_within(20ms)) {
    if (("\n" + read_tail(log.get(), log_from)).find("\n" + order.ready) != std::string::npos)
      return files.answer(daemon_state::started, "", log_from);
    if (std::chrono::steady_clock::now() >= deadline)
      return files.answer(daemon_state::waiting, "", log_from);
  }
  fs::remove(files.path(".pid"));
  return files.answer(daemon_state::failed, "it ended at once", log_from);
}

daemon_answer stop_daemon(const daemon_order& order) {
  const daemon_files files(order);
  daemon_answer answer{daemon_state::absent};
  if (const auto process = files.live_process()) {
    const auto log_size = [log = files.open(".log")] { return ::lseek(log.get(), 0, SEEK_END); };
    fs::remove(files.path(".lost"));
    process->signal(SIGTERM);
    process->signal(SIGCONT);
    answer = {daemon_state::stopped};
    auto logged = log_size();
    bool ended = false;
    while (!(ended = process->ends_within(stop_patience)) && log_size() > logged)
      logged = log_size();
    if (!ended) {
      process->signal(SIGKILL);
      if (!process->ends_within(kill_patience))
        return files.answer(daemon_state::failed, "it outlived SIGKILL");
      answer = files.answer(daemon_state::killed, "it said nothing for " +
                                                      format_duration(stop_patience) +
                                                      " after SIGTERM, and was killed");
    } else if (const auto lost = read_small_file(files.path(".lost"))) {
      answer = files.answer(daemon_state::unsaved, *lost);
    }
  }
  fs::remove(files.path(".pid"));
  return answer;
}

int end_daemon(const std::string& lost) {
  if (lost.empty())
    return 0;
  if (const char* file = std::getenv(loss_file_variable))
    publish_file(file, lost, true);
  throw std::runtime_error(lost);
}

} // namespace troupe
