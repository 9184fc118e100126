#pragma once

#include "actors/protocol/messages.hpp"
#include "base/step_meter.hpp"
#include "model/learner.hpp"

#include <chrono>
#include <deque>
#include <mutex>

namespace troupe {

/// What the compute thread has done and the job may not have heard. Any thread may call it.
class step_journal {
public:
  /// Starts on a generation, whose steps are noted for every multiple of `log_every`.
  void begin(const form_order& order, int64_t total_steps, int64_t log_every);

  /// Returns whether this is the generation's first step that the job has no event for.
  bool note(const step_result& result);

  /// Takes the scalars that no logged step has, and those of the evaluation.
  void note_finish();

  /// Notes work that is no step.
  void note_activity() { news_ = true; }

  /// Returns whether this begins the generation's first wait for a stream.
  bool note_wait_for_data(bool waiting) {
    waiting_ = waiting;
    return !reads_stream_.exchange(true);
  }

  /// Whether such a wait is what has kept the next step back for a while.
  bool is_starved() const { return waiting_ && clock::now() - last_step_.load() >= starving_time; }

  /// Whether this generation has had such a wait, so that there may be more.
  bool reads_stream() const { return reads_stream_; }

  /// Whether anything was noted since the last `batch`.
  bool has_news() const { return news_; }

  /// The progress, and the steps that the job has not confirmed.
  step_batch batch();

  void confirm(int64_t logged_step);
  void clear();

  /// The means are of the steps since the last call, or stay as they were if there is none.
  rank_vitals vitals();
  pace current_pace() const;

  /// Whether it is past the last step, or in code of a script that may take as long.
  void note_evaluation(bool evaluates = true) { evaluates_ = evaluates; }

  /// For a job that learns its length as it goes.
  void set_length(int64_t total_steps);

  step_meter& meter() { return meter_; }

private:
  using clock = std::chrono::steady_clock;

  struct mark {
    clock::time_point time;
    int64_t step = 0;
    int64_t samples = 0;
  };

  static constexpr std::chrono::milliseconds starving_time{100};

  mutable std::mutex mutex_;
  form_order order_;
  int64_t log_every_ = 1;
  bool first_ = false;
  std::atomic<bool> evaluates_ = false;
  int64_t own_steps_ = 0; ///< That this worker has made in its job.
  std::atomic<bool> news_ = false;
  std::atomic<bool> reads_stream_ = false;
  std::atomic<bool> waiting_ = false;
  std::atomic<clock::time_point> last_step_;
  job_progress progress_;
  int64_t samples_ = 0;
  std::deque<mark> marks_;
  std::deque<step_record> records_;
  std::vector<scalar> last_scalars_;
  double useful_seconds_ = 0;
  int64_t useful_steps_ = 0;

  step_meter meter_;
  step_meter::reading told_; ///< By the last `vitals`, as is the next.
  rank_vitals vitals_;
};

} // namespace troupe
