#pragma once

#include "config/job_settings.hpp"

#include <cstdint>

namespace troupe {

/// What the code that a job runs knows of its length.
struct length_facts {
  int64_t steps_per_epoch = 0; ///< 0 if its samples are not numbered.
  bool ends_by_itself = false;
};

/// The job's number of steps, or `endless_steps`. Throws `input_error` if that is left open.
int64_t job_length(const job_settings& job, const length_facts& facts);

} // namespace troupe
