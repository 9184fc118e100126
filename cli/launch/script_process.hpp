#pragma once

#include "cli/launch/environment.hpp"
#include "cli/launch/output_relay.hpp"

#include <optional>

namespace troupe {

/// One worker of a launched script, in a session of its own. Its owner reaps it, and ends all that
/// it has started before destroying this.
class script_process {
public:
  /// One that `waits` runs no line of the script before `begin`, and takes its variables anew then.
  script_process(const runner_plan& plan, const seat& place, variables environment, bool waits);

  /// Whether it waits, and differs from a new one in nothing that it cannot still change.
  bool can_become(const seat& place, const variables& environment) const;

  /// Starts to pass output on. `logs` is this worker's folder.
  void begin(const seat& place, const variables& environment, const std::filesystem::path& logs,
             const chunk_sink& job);

  int pid() const { return pid_; }
  int rank() const { return place_.rank; }
  bool alive() const { return !status_; }
  bool failed() const { return status_.value_or(0) != 0; }

  /// To its process group, but to a script's helpers only once `lingers` finds that script gone: it
  /// may need them while it saves. With `alone`, as a shell would die of USR1, only to the leader.
  void signal(int number, bool alone = false);

  /// To be called once in `interval`. Calls are counted, since this process may be stopped too.
  worker_vitals examine(std::chrono::milliseconds interval);

  /// Whether it, or anything of a group that it led when that was signalled, still runs.
  bool lingers();

  void reaped(int wait_status) { status_ = wait_status; }

  /// As "exited with status 3".
  std::string ending() const;

  /// Waits until all its output is passed on, and returns the last lines of its standard error.
  std::string finish();

private:
  void let_go(const variables& environment);
  void signal_those_due();

  const runner_plan& plan_;
  seat place_;
  variables first_environment_;
  int pid_ = 0;
  std::optional<int> status_;
  bool group_signalled_ = false;
  std::map<int, int> owed_signals_; ///< By pid.
  int64_t frozen_ms_ = 0;
  unique_fd go_;
  std::array<unique_fd, 2> outputs_; ///< Of stdout and stderr.
  std::array<std::optional<output_relay>, 2> relays_;
  std::array<unique_fd, 2> tie_; ///< The last, so that the relays see their streams end.
};

} // namespace troupe
