#pragma once

#include "troupe/model.hpp"

namespace troupe {

/// An image encoder and a text encoder that learn to match images with captions of their classes.
model make_two_tower(const model_context& context);

} // namespace troupe
