#pragma once

#include "base/process_keeper.hpp"

#include <optional>

namespace troupe {

/// A spare interpreter of one Python job on one node, which has imported what the script imports.
/// python/troupe/_standby.py is its other side.
class standby {
public:
  /// Throws `std::system_error` without descriptors.
  explicit standby(process_keeper& keeper);
  standby(const standby&) = delete;
  standby& operator=(const standby&) = delete;
  ~standby();

  /// Makes a worker of the spare, or starts one if that is gone or does not fit. A new spare
  /// follows.
  process_keeper::child_id start(process_spec worker);

  /// Any child has ended.
  void note_exit(process_keeper::child_id child);

private:
  struct spare {
    process_keeper::child_id child = 0;
    std::map<std::string, std::string> environment;
  };

  process_keeper& keeper_;
  unique_fd mailbox_;
  int spares_ = 0; ///< How many have been started. The last has this number.
  std::optional<spare> spare_;
};

} // namespace troupe
