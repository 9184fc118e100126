#include "net/comm/blocking_collectives.hpp"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

namespace troupe {
namespace {

void require_tensor(const char* operation, const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided)
    throw std::invalid_argument(std::string(operation) + " needs a dense tensor");
}

/// Back ends combine neither flags nor the narrow signed types.
at::ScalarType reducible_type(at::ScalarType type) {
  return type == at::kBool || type == at::kChar || type == at::kShort ? at::kInt : type;
}

/// Turns the order of the values around, so that their largest is what was their smallest.
void mirror(const at::Tensor& values) {
  if (values.is_floating_point())
    values.neg_();
  else
    values.bitwise_not_();
}

} // namespace

at::Tensor blocking_collectives::lend(at::Tensor tensor) {
  return lent_.emplace_back(std::move(tensor));
}

at::Tensor blocking_collectives::lend_copy(const at::Tensor& tensor, at::ScalarType type) {
  return lend(at::empty(tensor.sizes(), at::device(device_).dtype(type)).copy_(tensor));
}

void blocking_collectives::finish() {
  world_.wait();
  lent_.clear();
}

void blocking_collectives::all_reduce(const at::Tensor& tensor, reduce_op how) {
  require_tensor("all_reduce", tensor);
  if (how == reduce_op::mean && !tensor.is_floating_point())
    throw std::invalid_argument("all_reduce takes the mean of floating-point tensors only");
  const at::NoGradGuard no_grad;
  const auto copy = lend_copy(tensor, reducible_type(tensor.scalar_type()));
  const bool adds = how == reduce_op::sum || how == reduce_op::mean;
  if (how == reduce_op::min)
    mirror(copy);
  world_.start_all_reduce(copy, adds ? reduction::sum : reduction::max);
  finish();
  if (how == reduce_op::min)
    mirror(copy);
  else if (how == reduce_op::mean)
    copy.div_(size());
  tensor.copy_(copy);
}

void blocking_collectives::broadcast(const at::Tensor& tensor, int root) {
  require_tensor("broadcast", tensor);
  const at::NoGradGuard no_grad;
  const auto copy = lend_copy(tensor, tensor.scalar_type());
  world_.start_broadcast(copy, root);
  finish();
  if (rank() != root)
    tensor.copy_(copy);
}

std::vector<at::Tensor> blocking_collectives::all_gather(const at::Tensor& tensor) {
  require_tensor("all_gather", tensor);
  const at::NoGradGuard no_grad;
  auto shape = tensor.sizes().vec();
  const auto rows = at::zeros({size()}, at::kLong);
  if (!shape.empty()) {
    rows[rank()] = shape[0];
    all_reduce(rows);
  }
  std::vector<at::Tensor> parts;
  for (int root = 0; root < size(); ++root) {
    if (!shape.empty())
      shape[0] = rows[root].item<int64_t>();
    parts.push_back(root == rank() ? lend_copy(tensor, tensor.scalar_type())
                                   : lend(at::empty(shape, tensor.options().device(device_))));
    world_.start_broadcast(parts.back(), root);
  }
  finish();
  for (auto& part : parts)
    part = part.to(tensor.device());
  return parts;
}

void blocking_collectives::barrier() {
  all_reduce(at::zeros({1}, at::kInt));
}

} // namespace troupe
