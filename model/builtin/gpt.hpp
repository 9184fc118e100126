#pragma once

#include "troupe/model.hpp"

namespace troupe {

/// A transformer like GPT-2 that predicts the next byte of a text, or the next token.
model make_gpt(const model_context& context);

} // namespace troupe
