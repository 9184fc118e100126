#pragma once

#include <ATen/TensorOperators.h>

#include <vector>

namespace troupe::testing {

/// What the tests of graphs, split layers and worlds call in `group_worker`.
void register_tensor_calls();

/// The work of a call in a random graph. Its length depends on those of its `parts`.
inline at::Tensor stir(const std::vector<at::Tensor>& parts, int64_t salt) {
  auto total = parts.front().new_full({1}, salt);
  int64_t length = salt;
  for (const auto& part : parts) {
    total = (total * 31 + part.sum() + part[-1]).remainder(1'000'003);
    length += part.numel();
  }
  // Now and then it is more than a ring holds.
  length = length % 13 == 0 ? 100'000 + length % 1000 : 1 + length % 50;
  return total.new_ones({length}).cumsum(0) * total;
}

} // namespace troupe::testing
