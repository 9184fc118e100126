#pragma once

#include "troupe/model.hpp"

namespace troupe {

/// Gives a language model its sources: random windows of `length` tokens to train on, and
/// consecutive ones to score. Their "targets" are their "inputs", one token later. Without
/// `data.test`, the last tenth is held out. Throws `input_error`.
void add_token_windows(model& built, const model_context& context, int64_t length,
                       int64_t vocabulary);

/// The mean cross-entropy of `logits`, [samples, length, vocabulary].
at::Tensor next_token_loss(const at::Tensor& logits, const at::Tensor& targets);

} // namespace troupe
