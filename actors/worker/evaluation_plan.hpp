#pragma once

#include "model/learner.hpp"

#include <chrono>

namespace troupe {

/// When one generation scores the held-out data, and what follows from a score. All members get
/// the same answers.
class evaluation_plan {
public:
  using clock = std::chrono::steady_clock;

  /// What a worker remembers from one generation to the next.
  struct rest {
    clock::time_point until;
  };

  evaluation_plan(const job_settings& job, midway_scoring& scoring, rest& resting, int64_t step);

  /// Asked before each step. A step that a new generation begins at may be scored a second time.
  bool is_due(communicator& world, int64_t step);

  void note_cost(clock::duration taken);

  /// Returns whether the model is to be saved as the best.
  bool note_score(int64_t step, double loss);

  bool has_lost_patience(int64_t step) const;

private:
  const job_settings& job_;
  midway_scoring& scoring_;
  rest& resting_;
  int64_t period_;
  int64_t first_step_;
  int64_t not_before_;
  clock::time_point began_ = clock::now();
};

} // namespace troupe
