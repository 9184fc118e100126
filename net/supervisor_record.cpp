#include "net/supervisor_record.hpp"

#include "base/errors.hpp"
#include "base/host_probe.hpp"

#include <algorithm>
#include <cerrno>
#include <fcntl.h>
#include <optional>
#include <sstream>
#include <sys/file.h>
#include <unistd.h>

// A record is one line: "troupe-supervisor 1 HOST PID LISTENING-HOST PORT". Readers pass over
// other versions, and over words that follow these.

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr int record_version = 1;

bool is_wildcard(const std::string& host) {
  return host == "0.0.0.0" || host == "::";
}

std::optional<live_supervisor> read_record(const fs::path& file) {
  const unique_fd in(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string text(1024, '\0');
  text.resize(
      static_cast<size_t>(std::max<ssize_t>(0, ::read(in.get(), text.data(), text.size()))));
  std::istringstream words(text);
  std::string kind;
  int version = 0;
  live_supervisor found;
  words >> kind >> version >> found.host >> found.pid >> found.address.host >> found.address.port;
  if (!words || kind != "troupe-supervisor" || version != record_version)
    return std::nullopt;

  const bool here = found.host == host_name();
  if (::flock(in.get(), LOCK_SH | LOCK_NB) == 0) {
    // Some shared file systems keep locks to each host, so only its own host may remove a record.
    if (here)
      ::unlink(file.c_str());
    return std::nullopt;
  }
  if (errno != EWOULDBLOCK || (!here && is_loopback(found.address.host)))
    return std::nullopt;
  if (here)
    found.address = local_address_of(found.address);
  else if (is_wildcard(found.address.host))
    found.address.host = found.host;
  return found;
}

} // namespace

supervisor_record::supervisor_record(const fs::path& home, const endpoint& listening) {
  live_supervisors(home); // This clears away the records of those that were killed.
  const auto folder = home / "supervisors";
  try {
    fs::create_directories(folder);
    auto name = (folder / "XXXXXX").string();
    lock_ = unique_fd(::mkostemp(name.data(), O_CLOEXEC));
    if (!lock_)
      throw_errno(name);
    file_ = name;
    // Readers leave an empty file alone, so none takes it for a dead one before it is locked.
    // On a file system without locks the supervisor still runs, and has to be named.
    if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0)
      return;
    std::ostringstream line;
    line << "troupe-supervisor " << record_version << ' ' << host_name() << ' ' << ::getpid() << ' '
         << listening.host << ' ' << listening.port << '\n';
    write_all(lock_.get(), line.str(), name);
  } catch (const std::system_error& error) {
    ::unlink(file_.c_str());
    throw input_error("cannot record the supervisor in " + folder.string() + ": " +
                      error.code().message() + "; set TROUPE_HOME to a folder that you can write");
  }
}

supervisor_record::~supervisor_record() {
  ::unlink(file_.c_str());
}

std::vector<live_supervisor> live_supervisors(const fs::path& home) {
  std::vector<live_supervisor> live;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(home / "supervisors", missing))
    if (auto found = read_record(entry.path()))
      live.push_back(std::move(*found));
  std::ranges::sort(live, {}, [](const live_supervisor& one) { return to_string(one.address); });
  return live;
}

endpoint local_address_of(const endpoint& listening) {
  if (!is_wildcard(listening.host))
    return listening;
  return {listening.host == "::" ? "::1" : "127.0.0.1", listening.port};
}

} // namespace troupe
