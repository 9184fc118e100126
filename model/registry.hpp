#pragma once

#include "config/job_settings.hpp"
#include "troupe/model.hpp"

namespace troupe {

/// Runs the factory that `job.model` names, from `job.seed`, and leaves in `job.options` what it
/// read. Throws `input_error`.
model build_model(job_settings& job, std::vector<int64_t> sample_shape,
                  const std::stop_token& stop);

} // namespace troupe
