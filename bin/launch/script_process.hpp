#pragma once

#include "bin/launch/environment.hpp"
#include "bin/launch/output_relay.hpp"

#include <optional>

namespace troupe {

/// One worker of a launched script, in a session of its own. Its owner reaps it, and ends all that
/// it has started before destroying this.
class script_process {
public:
  /// `logs` is this worker's folder. A standby runs no line of the script before `begin`.
  script_process(const launch_plan& plan, const attempt_facts& attempt, const seat& place,
                 std::filesystem::path logs, bool standby);

  /// Makes the folder, and starts to pass output on.
  void begin();

  int pid() const { return pid_; }
  int rank() const { return place_.rank; }
  bool alive() const { return !status_; }
  bool failed() const { return status_.value_or(0) != 0; }

  /// To its whole process group; or with `alone`, as helpers would die of USR1, only to it.
  void signal(int number, bool alone = false) const;
  void reaped(int wait_status) { status_ = wait_status; }

  /// As "exited with status 3".
  std::string ending() const;

  /// Waits until all its output is passed on, and returns the last lines of its standard error.
  std::string finish();

private:
  const launch_plan& plan_;
  seat place_;
  std::filesystem::path logs_;
  int pid_ = 0;
  std::optional<int> status_;
  unique_fd go_;
  std::array<unique_fd, 2> pipes_; ///< Of stdout, unless it is this process's own, and stderr.
  std::array<std::optional<output_relay>, 2> relays_;
  std::array<unique_fd, 2> tie_; ///< The last, so that the relays see their streams end.
};

} // namespace troupe
