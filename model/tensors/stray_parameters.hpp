#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace troupe {

/// Finds a layer that a loss goes through, but that is in no state, and so would be neither trained
/// alike on all workers nor saved. Unlike an input that needs a gradient, it outlives a pass.
class stray_parameters {
public:
  /// Looks at the first few losses. Throws `training_error`, which ends in `cure`.
  void check(const at::Tensor& loss, const std::function<bool(const at::Tensor&)>& is_known,
             const char* cure);

private:
  std::vector<at::Tensor> earlier_;
  int passes_ = 0;
};

} // namespace troupe
