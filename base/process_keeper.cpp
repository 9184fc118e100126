#include "base/process_keeper.hpp"

#include "base/child_process.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

#include <array>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <set>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace troupe {
namespace {

constexpr size_t most_output = size_t{512} << 10U;
constexpr size_t most_last_words = 300;
/// How long a large process may take to die.
constexpr std::chrono::seconds memory_kill_lag{10};

/// Returns the pid, and in `pipe` what the child prints. The child dies with the calling thread,
/// which is why the keeper has its own.
int fork_child(process_spec spec, unique_fd& pipe) {
  if (!spec.refusal.empty())
    throw std::runtime_error(spec.refusal);
  auto ends = make_pipe();
  pipe = std::move(ends[0]);
  ::fcntl(pipe.get(), F_SETFL, O_NONBLOCK);
  return start_process(std::move(spec.command), {.output = ends[1].get(),
                                                 .errors = ends[1].get(),
                                                 .variables = spec.environment,
                                                 .folder = spec.folder});
}

void kill_session(int pid) {
  ::kill(-pid, SIGKILL);
  ::kill(pid, SIGKILL); // It may not have made its session yet.
}

std::string cause_of(const siginfo_t& exit, std::string last_words, bool for_memory) {
  if (for_memory)
    return "was killed by the kernel for lack of memory";
  const bool signalled = exit.si_code != CLD_EXITED;
  auto cause = signalled ? fmt::format("was killed by signal {} ({})", exit.si_status,
                                       ::strsignal(exit.si_status))
                         : fmt::format("exited with status {}", exit.si_status);
  last_words.erase(last_words.find_last_not_of(" \r\n") + 1);
  last_words.erase(0, last_words.rfind('\n') + 1);
  // Whoever is killed from outside had no chance to say why.
  if (!last_words.empty() && (!signalled || exit.si_status == SIGABRT))
    cause += ": " + printable(last_words);
  return cause;
}

} // namespace

process_keeper::process_keeper(callbacks tell)
    : tell_(std::move(tell)), doorbell_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!doorbell_)
    throw_errno("eventfd");
  // Ignoring it, which is inherited, would have the kernel reap the children and lose their status.
  ::signal(SIGCHLD, SIG_DFL);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

process_keeper::~process_keeper() {
  thread_.request_stop();
  wake();
}

process_keeper::child_id process_keeper::start(process_spec spec) {
  const std::scoped_lock lock(mutex_);
  children_[++last_id_].spec = std::move(spec);
  wake();
  return last_id_;
}

void process_keeper::kill(child_id id) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = children_.find(id); found != children_.end())
    found->second.doomed = true;
  wake();
}

std::string process_keeper::take_output(child_id id) {
  const std::scoped_lock lock(mutex_);
  const auto found = children_.find(id);
  if (found == children_.end())
    return {};
  read_output(found->second);
  return std::exchange(found->second.output, {});
}

void process_keeper::wake() const {
  ::eventfd_write(doorbell_.get(), 1);
}

void process_keeper::run(const std::stop_token& stop) {
  std::set<int> readable;
  auto counted = known_memory_kills_ = out_of_memory_kills();
  auto counted_at = std::chrono::steady_clock::now();
  while (!stop.stop_requested()) {
    std::vector<pollfd> watched{{doorbell_.get(), POLLIN, 0}};
    std::unique_lock lock(mutex_);
    for (auto next = children_.begin(); next != children_.end();) {
      auto& [id, each] = *next;
      if (const auto cause = tend(id, each, readable.contains(each.pipe.get()))) {
        tell_.exited(id, *cause, each.output);
        next = children_.erase(next);
        continue;
      }
      watched.push_back({each.pipe.get(), POLLIN, 0});
      watched.push_back({each.exit_signal.get(), POLLIN, 0});
      ++next;
    }
    lock.unlock();

    // A kill that was counted a while ago, and has ended no child, hit some other process.
    if (const auto now = std::chrono::steady_clock::now(); now - counted_at >= memory_kill_lag) {
      known_memory_kills_ =
          std::max(known_memory_kills_, std::exchange(counted, out_of_memory_kills()));
      counted_at = now;
    }
    ::poll(watched.data(), watched.size(), 1000);
    eventfd_t ignored = 0;
    ::eventfd_read(doorbell_.get(), &ignored);
    readable.clear();
    for (const auto& entry : watched)
      if (entry.revents != 0)
        readable.insert(entry.fd);
  }

  const std::scoped_lock lock(mutex_);
  std::erase_if(children_, [](const auto& each) { return each.second.pid == 0; });
  for (const auto& [id, each] : children_)
    kill_session(each.pid);
  for (const auto& [id, each] : children_)
    ::waitpid(each.pid, nullptr, 0);
}

/// Does what is due for one child, and returns how it has ended, if it has.
std::optional<process_end> process_keeper::tend(child_id id, child& each, bool readable) {
  if (each.pid == 0) {
    try {
      each.pid = fork_child(std::move(each.spec), each.pipe);
    } catch (const std::runtime_error& error) {
      return process_end{process_end::kind::failed,
                         fmt::format("could not be started: {}", error.what())};
    }
    each.tie = tie_group(each.pid);
    each.exit_signal = unique_fd(static_cast<int>(::syscall(SYS_pidfd_open, each.pid, 0U)));
  }
  if (each.doomed && !std::exchange(each.killed, true))
    kill_session(each.pid);
  const bool had_output = !each.output.empty();
  if (readable && read_output(each) && !had_output)
    tell_.has_output(id);

  siginfo_t exit{};
  // Until it is reaped its number cannot be reused, so the rest of its session is killed first.
  if (::waitid(P_PID, static_cast<id_t>(each.pid), &exit, WEXITED | WNOHANG | WNOWAIT) != 0 ||
      exit.si_pid == 0)
    return {};
  kill_session(each.pid);
  ::waitpid(each.pid, nullptr, 0);
  read_output(each);
  // The kernel does not say whom it has killed, so each of its kills is put down to one death.
  const bool for_memory = exit.si_code == CLD_KILLED && exit.si_status == SIGKILL && !each.killed &&
                          known_memory_kills_ < out_of_memory_kills();
  known_memory_kills_ += for_memory ? 1 : 0;
  using enum process_end::kind;
  return process_end{exit.si_code != CLD_EXITED ? killed
                     : exit.si_status == 0      ? succeeded
                                                : failed,
                     cause_of(exit, each.last_words, for_memory)};
}

/// Reads as much as a pipe holds, and returns whether there was anything.
bool process_keeper::read_output(child& from) {
  std::array<char, size_t{64} << 10U> block;
  const auto count = ::read(from.pipe.get(), block.data(), block.size());
  if (count == 0)
    from.pipe.reset();
  if (count <= 0)
    return false;
  const std::string_view text(block.data(), static_cast<size_t>(count));
  if (from.output.size() + text.size() > most_output)
    from.output.replace(0, most_output / 2,
                        "\n[troupe: output came too fast, and some is left out]\n");
  from.output += text;
  from.last_words += text;
  from.last_words.erase(0,
                        from.last_words.size() - std::min(from.last_words.size(), most_last_words));
  return true;
}

} // namespace troupe
