#pragma once

#include "troupe/model.hpp"

namespace troupe {

/// A TorchScript file, with the loss that `[model]` names.
struct script_model {
  model built;
  std::string name; ///< What stands for the file in a job's identity: it tells of the code alone.
};

/// Throws `input_error`.
script_model make_script_model(const std::string& path, const model_context& context);

} // namespace troupe
