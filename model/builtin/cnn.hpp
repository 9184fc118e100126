#pragma once

#include "troupe/model.hpp"

namespace troupe {

/// Two convolutions, each with batch norm and pooling, then two linear layers.
model make_cnn(const model_context& context);

} // namespace troupe
