#pragma once

#include "actors/disk/run_folder.hpp"
#include "actors/disk/tensorboard_file.hpp"
#include "actors/disk/trace_file.hpp"
#include "actors/job/event_feed.hpp"

#include <optional>

namespace troupe {

/// Writes a job's `events.jsonl`, its plots and its trace, and passes all but the steps and scalars
/// on to those who follow the job.
class event_log {
public:
  event_log(job_id job, run_folder& folder, event_feed& feed);

  void started(const std::string& supervisor);
  void adopted(const std::string& supervisor);
  void ranked(const job_status& now, const std::string& reason, int64_t step);
  void resumed(const job_status& now, int64_t step, std::optional<double> pause_ms);
  void lost(const member_status& who, const std::string& cause);
  void paused(const std::string& reason);
  void data(const std::string& summary);
  void notice(const std::string& message);
  void checkpoint(int64_t step, const std::string& path);
  void traced(const step_trace& step);
  void finished(const job_status& now);

  /// Drops those that are written already, as do the next two.
  void steps(const step_batch& batch);
  void evaluated(int64_t step, const score& result);
  void last_scalars(const step_batch& last);
  /// An evaluation before the last step. Returns whether it is new.
  bool scored(int64_t step, const score& result);
  void logged(int64_t step, const std::vector<scalar>& values);

  /// The folder has been made anew.
  void reopen();

  /// The steps after `step` will be run again.
  void rewind(int64_t step);
  int64_t logged_step() const { return logged_step_; }

private:
  struct event;

  /// Plots them, and returns their line.
  std::string scalars(double time, int64_t step, const std::vector<scalar>& values);
  void emit_score(const char* name, int64_t step, const score& result);
  void flush_plots();
  void emit(const event& what);
  void append(const std::string& lines);
  void announce(const std::string& line);

  job_id job_;
  run_folder& folder_;
  event_feed& feed_;
  tensorboard_file plots_;
  trace_file trace_;
  bool plots_failing_ = false;
  int64_t logged_step_;
  int64_t evaluated_step_ = no_step;
  int64_t scored_step_ = no_step;
  int64_t last_scalars_step_ = no_step;
  int64_t lost_events_ = 0; ///< Since the disk last took one.
};

} // namespace troupe
