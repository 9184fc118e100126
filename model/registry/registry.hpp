#pragma once

#include "config/job_settings.hpp"
#include "model/data/data_set.hpp"
#include "troupe/loop.hpp"

namespace troupe {

/// The function that `register_loop` was given under this name, if any.
std::function<void(loop&)> find_loop(const std::string& name);

/// Runs the factory that `job.model` names, from `job.seed`, and leaves in `job.options` what it
/// read. For a TorchScript file, it replaces the path in `job.model` by a name for the file's code.
/// Throws `input_error`.
model build_model(job_settings& job, const model_context& context);

/// The files of `[data]`, if it names any. Throws `input_error`.
std::optional<data_set> open_files(const job_settings& job, const data_settings& decoded);

/// What the user's code is told of the job and its files.
model_context context_for(job_settings& job, const std::optional<data_set>& files,
                          const std::stop_token& stop);

} // namespace troupe
