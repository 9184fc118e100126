#include "net/supervisor_record.hpp"

#include "base/home.hpp"
#include "base/host_probe.hpp"
#include "base/scope_exit.hpp"

#include <fmt/format.h>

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
  const auto line = fmt::format("troupe-supervisor {} {} {} {} {}\n", record_version, host_name(),
                                ::getpid(), listening.host, listening.port);
  try {
    write_in_home(home, [&](const fs::path& folder) { write(folder / "supervisors", line); });
  } catch (const std::system_error&) {
    return; // The supervisor still runs, and has to be named.
  }
}

void supervisor_record::write(const fs::path& folder, const std::string& line) {
  fs::create_directories(folder);
  std::string name = folder / "XXXXXX";
  unique_fd file(::mkostemp(name.data(), O_CLOEXEC));
  if (!file)
    throw_errno(name);
  const scope_exit removal([&] {
    if (!lock_)
      ::unlink(name.c_str());
  });
  // Readers leave an empty file alone, so none takes it for a dead one before it is locked.
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0)
    throw_errno(name);
  write_all(file.get(), line, name);
  // NFS tells of a full disk no sooner.
  if (::fdatasync(file.get()) != 0)
    throw_errno(name);
  file_ = name;
  lock_ = std::move(file);
}

supervisor_record::~supervisor_record() {
  ::unlink(file_.c_str());
}

std::vector<live_supervisor> live_supervisors(const fs::path& home) {
  std::vector<live_supervisor> live;
  std::error_code missing;
  for (const auto& folder : home_and_stand_ins(home))
    for (const auto& entry : fs::directory_iterator(folder / "supervisors", missing))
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
