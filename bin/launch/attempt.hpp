#pragma once

#include "bin/launch/script_process.hpp"

#include <memory>

namespace troupe {

/// One start of all workers.
class attempt {
public:
  attempt(const launch_plan& plan, const std::filesystem::path& run_folder, int restarts);

  /// Starts interpreters that wait for `begin`.
  void stand_by();

  /// Lets the standbys go, and starts the other workers. Throws `input_error` for a busy port.
  void begin();

  void signal(int number, bool alone = false) const;

  /// Takes note of a child that has ended, which need not be one of these.
  void reaped(int pid, int wait_status);

  std::set<int> live_pids() const;
  bool failed() const { return first_failed_ != nullptr; }

  /// Once no process of it is left: waits for its output, and describes its first failure, if any.
  std::string finish();

private:
  void choose_ports();
  std::filesystem::path logs_of(const seat& place) const;
  std::unique_ptr<script_process> start(const seat& place, bool standby) const;

  const launch_plan& plan_;
  std::filesystem::path folder_;
  attempt_facts facts_;
  std::vector<unique_fd> held_ports_; ///< So that they are still free when a standby begins.
  std::vector<seat> seats_;
  std::vector<std::unique_ptr<script_process>> workers_; ///< By rank; null until started.
  bool begun_ = false;
  script_process* first_failed_ = nullptr;
};

} // namespace troupe
