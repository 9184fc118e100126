#pragma once

#include "config/job_settings.hpp"
#include "troupe/model.hpp"

namespace troupe {

/// What a factory is told about `[data]`; `model_context` describes each member.
struct model_data {
  std::vector<int64_t> sample_shape;
  int64_t classes = 0;
  tensor_map files;
  std::string format;
};

model_context context_for(job_settings& job, model_data data, const std::stop_token& stop);

/// Runs the factory that `job.model` names, from `job.seed`, and leaves in `job.options` what it
/// read. For a TorchScript file, it replaces the path in `job.model` by a name for the file's code.
/// Throws `input_error`.
model build_model(job_settings& job, model_data data, const std::stop_token& stop);

} // namespace troupe
