#include "model/train/summation.hpp"

#include "model/tensors/kernels.hpp"
#include "net/comm/fixed_point.hpp"

#include <ATen/ATen.h>

#include <limits>

namespace troupe {
namespace {

/// Calls `use` with a span of a contiguous tensor's elements, if our own kernels can take them.
template <class Function>
bool with_cpu_span(const at::Tensor& tensor, const Function& use) {
  const auto size = static_cast<size_t>(tensor.numel());
  if (tensor.is_cpu() && tensor.scalar_type() == at::kFloat)
    use(std::span(tensor.data_ptr<float>(), size));
  else if (tensor.is_cpu() && tensor.scalar_type() == at::kDouble)
    use(std::span(tensor.data_ptr<double>(), size));
  else
    return false;
  return true;
}

class floating_summation final : public summation {
public:
  at::ScalarType sum_type(at::ScalarType type) const override { return type; }

  void add(const at::Tensor& gradient, double /*weight*/, bool first, const at::Tensor& sum,
           const at::Tensor& /*loss*/) const override {
    if (!first)
      sum.add_(gradient);
    else if (gradient.is_sparse())
      sum.zero_().add_(gradient);
    else
      sum.copy_(gradient);
  }

  void finish(const at::Tensor& /*sum*/, const at::Tensor& /*gradient*/) const override {}

  at::Tensor losses_in(const at::Tensor& cells) const override { return cells; }
};

class fixed_point_summation final : public summation {
public:
  at::ScalarType sum_type(at::ScalarType /*type*/) const override { return at::kLong; }

  void add(const at::Tensor& gradient, double weight, bool first, const at::Tensor& sum,
           const at::Tensor& loss) const override {
    constexpr auto nan = std::numeric_limits<double>::quiet_NaN();
    // The weights of a step add up to one, so no partial sum can overflow, whoever forms it.
    const double limit = fixed_point::range * weight;
    const auto dense = gradient.to_dense().contiguous();
    const bool done = with_cpu_span(dense, [&]<class T>(std::span<T> values) {
      if (!kernels::add_fixed_point<T>(values, limit, first, sum.data_ptr<int64_t>()))
        loss.fill_(nan);
    });
    if (done)
      return;
    const auto wide = dense.to(at::kDouble);
    loss.masked_fill_(wide.abs().lt(limit).all().logical_not(), nan);
    if (first)
      sum.zero_();
    sum.add_(wide.mul(fixed_point::scale).round_().to(at::kLong));
  }

  void finish(const at::Tensor& sum, const at::Tensor& gradient) const override {
    const bool done = with_cpu_span(
        gradient, [&](auto values) { kernels::from_fixed_point(sum.data_ptr<int64_t>(), values); });
    if (!done)
      gradient.copy_(sum.to(at::kDouble).div_(fixed_point::scale));
  }

  // Only one rank writes each shard's cell and the others leave it zero, so its bits survive a sum.
  at::Tensor losses_in(const at::Tensor& cells) const override { return cells.view(at::kDouble); }
};

} // namespace

std::unique_ptr<summation> make_summation(bool exact) {
  if (exact)
    return std::make_unique<fixed_point_summation>();
  return std::make_unique<floating_summation>();
}

void stage_term(const at::Tensor& gradient, double weight, const at::Tensor& term,
                const at::Tensor& loss) {
  const auto dense = gradient.to_dense().contiguous();
  const std::span values(dense.const_data_ptr<float>(), static_cast<size_t>(dense.numel()));
  if (!kernels::copy_within(values, fixed_point::range * weight, term.data_ptr<float>()))
    loss.fill_(std::numeric_limits<double>::quiet_NaN());
}

void sum_squares_into(const at::Tensor& cell, const at::Tensor& flat) {
  const auto type = c10::promoteTypes(flat.scalar_type(), at::kFloat);
  if (!flat.is_cpu()) {
    cell.copy_(at::linalg_vector_norm(flat, 2, std::nullopt, false, type)).square_();
    return;
  }
  with_cpu_span(flat.to(type), [&]<class T>(std::span<T> values) {
    *cell.data_ptr<double>() = kernels::sum_of_squares<T>(values);
  });
}

} // namespace troupe
