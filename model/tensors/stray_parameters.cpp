#include "model/tensors/stray_parameters.hpp"

#include "base/errors.hpp"

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <unordered_set>

namespace troupe {

void stray_parameters::check(const at::Tensor& loss,
                             const std::function<bool(const at::Tensor&)>& is_known,
                             const char* cure) {
  constexpr int checked_passes = 4;
  if (passes_ == checked_passes || !loss.defined() || !loss.grad_fn())
    return;
  std::vector waiting{loss.grad_fn().get()};
  std::unordered_set<const void*> seen;
  while (!waiting.empty()) {
    const auto* node = waiting.back();
    waiting.pop_back();
    for (const auto& edge : node->next_edges())
      if (edge.function && seen.insert(edge.function.get()).second)
        waiting.push_back(edge.function.get());
    const auto* end = dynamic_cast<const torch::autograd::AccumulateGrad*>(node);
    if (end == nullptr || is_known(end->variable))
      continue;
    const auto& leaf = end->variable;
    if (std::ranges::any_of(earlier_, [&](const at::Tensor& each) { return each.is_same(leaf); }))
      throw training_error(c10::str("the loss depends on a parameter of the shape ", leaf.sizes(),
                                    " that would not be trained or saved; ", cure,
                                    ", or freeze it with requires_grad_(false)"));
    earlier_.push_back(leaf);
  }
  if (++passes_ == checked_passes)
    earlier_.clear();
}

} // namespace troupe
