#pragma once

#include "config/job_settings.hpp"
#include "model/data/data_set.hpp"
#include "model/registry.hpp"

namespace troupe {

/// The files of `[data]`, if it names any. Throws `input_error`.
std::optional<data_set> open_files(const job_settings& job, const data_settings& decoded);

/// What the user's code is told of them.
model_data facts_of(const std::optional<data_set>& files);

} // namespace troupe
