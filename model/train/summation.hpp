#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace troupe {

/// How gradients and losses are added up, within a worker and between workers.
class summation {
public:
  virtual ~summation() = default;

  /// The type in which gradients of type `type` are summed and exchanged.
  virtual at::ScalarType sum_type(at::ScalarType type) const = 0;

  /// Adds a micro-batch's `gradient` to `sum`, or if `first` overwrites that. The gradient is
  /// already scaled by `weight`, the micro-batch's share of the global batch. One that cannot be
  /// represented makes `loss` NaN.
  virtual void add(const at::Tensor& gradient, double weight, bool first, const at::Tensor& sum,
                   const at::Tensor& loss) const = 0;

  /// Converts a finished sum, unless `gradient` is that very memory.
  virtual void finish(const at::Tensor& sum, const at::Tensor& gradient) const = 0;

  /// The losses in `cells` of the sum type, as a floating-point view of the same memory.
  virtual at::Tensor losses_in(const at::Tensor& cells) const = 0;
};

/// Floating point, or if `exact` 64-bit fixed point, in which the order of terms does not matter.
std::unique_ptr<summation> make_summation(bool exact);

/// Copies a float32 `gradient` on the host to `term`, for `reduction::fixed_point_sum`. The other
/// arguments are those of `summation::add`.
void stage_term(const at::Tensor& gradient, double weight, const at::Tensor& term,
                const at::Tensor& loss);

/// Sets `cell`, one float64 on its device, to the sum of the squares of a contiguous tensor.
void sum_squares_into(const at::Tensor& cell, const at::Tensor& flat);

} // namespace troupe
