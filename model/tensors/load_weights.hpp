#pragma once

#include "config/job_settings.hpp"
#include "model/files/weights_file.hpp"
#include "model/tensors/training_state.hpp"

#include <string>
#include <vector>

namespace troupe {

/// Copies `file` into a module's parameters and buffers, but for those that a pattern in `skip`
/// names. Unless all the rest fit, it changes nothing and throws `input_error`, ending in `advice`.
void load_weights(const weights_file& file, const std::vector<named_tensor>& state_dict,
                  const std::vector<std::string>& skip = {}, const std::string& advice = {});

} // namespace troupe
