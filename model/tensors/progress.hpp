#pragma once

#include "model/learner.hpp"

#include "config/job_settings.hpp"
#include <vector>

namespace troupe {

/// The part of a training state that is not tensors.
struct progress {
  int64_t step = 0;
  int64_t skipped = 0;
  int64_t skipped_in_a_row = 0;
  std::vector<int64_t> updates; ///< For each of the trainer's slots, the steps that have used it.
  best_score best;

  /// Counts a committed step, which was skipped unless it was `finite`.
  step_result count(double loss, int64_t samples, bool finite);

  /// Throws if too many steps in a row were skipped for a job of `total_steps`.
  void require_sound(const job_settings& job, int64_t total_steps) const;
};

/// The job's number of steps, or `endless_steps`. Throws `input_error` if that is left open.
/// `steps_per_epoch` is 0 if the samples are not numbered.
int64_t job_length(const job_settings& job, int64_t steps_per_epoch, bool ends_by_itself);

} // namespace troupe
