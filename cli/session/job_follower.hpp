#pragma once

#include "actors/client/client.hpp"
#include "cli/display/narrator.hpp"
#include "cli/display/screen.hpp"

#include <condition_variable>
#include <thread>

namespace troupe {

struct follow_options {
  bool from_start = false;              ///< Else it tells only what happens from now on.
  std::string prefix;                   ///< Before each line, where several jobs share the screen.
  std::function<std::string(int)> hint; ///< See `narrator`.
  bool shows_output = false;            ///< Of the job's leader.
};

/// Prints a job's events, and how it ends, from a thread of its own.
class job_follower {
public:
  job_follower(client& calls, job_id job, screen& out, follow_options options);

  /// Returns when the job trains or has ended, or on `stop`.
  void wait_until_started(const std::stop_token& stop);

  /// Shows progress until the job has ended, and returns its exit status; or nothing on `stop`.
  std::optional<int> wait(const std::stop_token& stop);

  /// The job's exit status, once it has ended.
  std::optional<int> exit_status();

private:
  int follow(const std::stop_token& stop);
  void show_output(const std::stop_token& stop);
  void show(const job_progress& progress);
  std::string stall_text(const job_progress& progress, narrator::time_point now);

  client& calls_;
  job_id job_;
  screen& out_;
  follow_options options_;
  int64_t latest_step_ = 0;
  narrator::time_point began_at_;
  narrator::time_point latest_step_at_;
  narrator::time_point stall_asked_at_;
  narrator::time_point line_printed_at_;
  std::string stall_;
  std::string stall_printed_;
  std::string line_printed_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool shows_progress_ = false;
  bool started_ = false;
  std::atomic<bool> has_ended_ = false;
  std::optional<int> exit_status_;
  std::jthread thread_;
};

/// Prints how a job ended, as an error if it failed, and returns its exit status.
int report_ending(screen& out, const job_status& job, const narrator& story = narrator({}));

} // namespace troupe
