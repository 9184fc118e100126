#pragma once

#include "base/unique_fd.hpp"
#include "net/endpoint.hpp"

#include <filesystem>
#include <string>
#include <vector>

namespace troupe {

/// Tells other commands that this process has a supervisor, by a file in `home/supervisors`.
/// The file counts only while it is locked, so the record ends with the process, however it dies.
class supervisor_record {
public:
  /// Where `home` cannot take the file, a stand-in does.
  supervisor_record(const std::filesystem::path& home, const endpoint& listening);
  supervisor_record(const supervisor_record&) = delete;
  supervisor_record& operator=(const supervisor_record&) = delete;
  ~supervisor_record();

private:
  void write(const std::filesystem::path& folder, const std::string& line);

  std::filesystem::path file_;
  unique_fd lock_;
};

struct live_supervisor {
  endpoint address; ///< By which this host reaches it.
  std::string host;
  int pid = 0;
};

/// The recorded supervisors that are alive, but for those on the loopback of another host.
std::vector<live_supervisor> live_supervisors(const std::filesystem::path& home);

/// Where its own host reaches a supervisor: on loopback, if it listens on every address.
endpoint local_address_of(const endpoint& listening);

} // namespace troupe
