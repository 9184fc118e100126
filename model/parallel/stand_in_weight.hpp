#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>

// `torch::nn::Linear::forward` is not virtual and has no hooks, and its users hold the layer
// itself. So the one way to change what it does is through its weight.

namespace troupe {

using linear_function = std::function<at::Tensor(const at::Tensor& input)>;

/// A tensor without elements, shaped like `shard`. Multiplying an input by it, as `forward` or
/// `at::linear` does, calls `apply` instead. Any other use throws, and names `layer`.
at::Tensor stand_in_weight(std::string layer, const at::Tensor& shard, linear_function apply);

bool is_stand_in(const at::Tensor& weight);

} // namespace troupe
