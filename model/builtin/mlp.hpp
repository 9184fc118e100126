#pragma once

#include "troupe/model.hpp"

namespace troupe {

/// Flattens each sample, then `fc1`, ReLU, dropout and `fc2`. Its sizes come from the data.
model make_mlp(const model_context& context);

} // namespace troupe
