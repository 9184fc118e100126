#pragma once

#include "model/data/data_set.hpp"
#include "model/tensors/load_weights.hpp"

namespace troupe {

/// Loads `job.init`, if there is one. Only the worker whose state starts a job calls this, so that
/// replacements and `--resume` do not need the file. Throws `input_error`.
void load_first_weights(const job_settings& job, const std::optional<data_set>& data,
                        const std::vector<named_tensor>& state_dict);

} // namespace troupe
