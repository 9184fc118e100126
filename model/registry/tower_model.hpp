#pragma once

#include "troupe/model.hpp"

namespace troupe {

inline constexpr int64_t most_encoded_dims = 8;

/// Checks a model that has towers, and gives it the `forward` that runs them all in one process.
/// Throws `input_error`.
void join_towers(model& built);

std::vector<std::string> names_of_towers(const std::vector<tower>& towers);

/// Runs one tower, and checks what it gives.
at::Tensor encode_with(const tower& one, const batch& samples);

/// What the model's `join` sees of a batch.
batch labels_only(batch samples, const at::Tensor& targets);

} // namespace troupe
