#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

namespace troupe {

/// Autograd computes a linear layer's weight gradient into new memory, from which it has to be
/// copied. This edits a graph so that its owner computes that product, where it wants it.
class weight_shortcuts {
public:
  /// The gradient of parameter number `slot` is `left` times `right`. It is called during backward.
  using receiver =
      std::function<void(size_t slot, const at::Tensor& left, const at::Tensor& right)>;

  /// Each parameter's accumulator must stay alive, with one hook, the owner's.
  weight_shortcuts(const std::vector<at::Tensor>& parameters, receiver receive);
  ~weight_shortcuts();

  /// Takes over each large weight that `loss` uses in one linear layer and nowhere else, and that
  /// no other hook watches. The graph is then fit for one backward pass only.
  void take_over(const at::Tensor& loss);

private:
  struct state;
  std::unique_ptr<state> state_;
};

} // namespace troupe
