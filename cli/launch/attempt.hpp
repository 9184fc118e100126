#pragma once

#include "cli/launch/script_process.hpp"

#include <memory>

namespace troupe {

using script_processes = std::vector<std::unique_ptr<script_process>>;

/// One start of a runner's workers.
class attempt {
public:
  /// Takes the ports that it needs. Throws `input_error` if the user's is busy.
  attempt(const runner_plan& plan, const std::filesystem::path& run_folder, script_prepare ranks,
          bool has_meeting_port);

  const script_ready& ports() const { return ports_; }

  /// Starts the workers, from `standbys` where those fit. Returns their pids.
  std::vector<int> begin(script_begin ports, script_processes& standbys, const chunk_sink& job);
  bool has_begun() const { return !workers_.empty(); }

  /// Adds an interpreter that waits for each of its workers.
  void add_standbys(script_processes& standbys) const;

  void signal(int number, bool alone = false) const;
  void kill(int rank) const;

  /// To be called once in `interval`.
  script_vitals examine(std::chrono::milliseconds interval) const;

  /// Takes note of a child that has ended, which need not be one of these.
  void reaped(int pid, int wait_status);

  std::set<int> live_pids() const;
  bool lingers() const;
  std::string failure() const;
  bool failed() const { return first_failed_ != nullptr; }

  /// Once no process of it is left: waits for its output, and describes its failures.
  script_ended finish();

private:
  uint16_t hold_port(const endpoint& where);
  std::filesystem::path logs_of(const seat& place) const;
  variables environment_of(const seat& place) const;

  const runner_plan& plan_;
  std::filesystem::path folder_;
  attempt_facts facts_;
  script_ready ports_;
  std::vector<unique_fd> held_ports_; ///< So that they are still free when the workers begin.
  std::shared_ptr<void> server_;
  script_processes workers_;
  script_process* first_failed_ = nullptr;
};

} // namespace troupe
