#include "model/loop/step_exchange.hpp"

#include "model/summation.hpp"
#include "model/timed_exchange.hpp"

#include <ATen/ATen.h>

#include <cmath>

namespace troupe {

bool step_exchange::average_gradients(communicator& world,
                                      const std::vector<at::Tensor>& parameters, double weight) {
  const at::NoGradGuard no_grad;
  auto type = at::kFloat;
  int64_t size = 0;
  for (const auto& parameter : parameters) {
    size += parameter.numel();
    if (parameter.is_complex())
      throw std::runtime_error("average_gradients supports only real parameters");
    if (parameter.scalar_type() == at::kDouble)
      type = at::kDouble;
  }
  // After the gradients come a flag for each parameter that has one, and the weight.
  std::vector<double> tail;
  const auto bytes = (size + std::ssize(parameters) + 1) * static_cast<int64_t>(elementSize(type));
  if (!scratch_.defined() || scratch_.numel() < bytes)
    scratch_ = at::empty({bytes}, at::device(device_).dtype(at::kByte));
  const auto flat = lent_.add(scratch_.narrow(0, 0, bytes).view(type));
  std::vector<at::Tensor> sums;
  int64_t begin = 0;
  for (const auto& parameter : parameters) {
    auto& sum = sums.emplace_back(flat.narrow(0, begin, parameter.numel()).view(parameter.sizes()));
    begin += parameter.numel();
    // The mean over no samples is not a number, and zero times that would not be either.
    const bool counts = parameter.grad().defined() && weight > 0;
    tail.push_back(counts ? 1 : 0);
    if (counts)
      at::mul_out(sum, parameter.grad().to_dense().to(flat.options()), weight);
    else
      sum.zero_();
  }
  tail.push_back(weight);
  flat.slice(0, size).copy_(at::from_blob(tail.data(), {std::ssize(tail)}, at::kDouble));
  timed_exchange(world, device_, [&] { world.start_all_reduce(flat); });
  lent_.clear();

  const auto report = flat.new_empty({std::ssize(tail) + 1}, at::kDouble);
  report.slice(0, 0, -1).copy_(flat.slice(0, size));
  sum_squares_into(report[-1], flat);
  const auto here = report.cpu();
  const auto* numbers = here.const_data_ptr<double>();
  for (size_t index = 0; index < parameters.size(); ++index) {
    const auto& parameter = parameters[index];
    auto& gradient = parameter.mutable_grad();
    if (numbers[index] == 0) {
      gradient.reset();
      continue;
    }
    if (!gradient.defined() || gradient.is_sparse())
      gradient = at::empty_like(parameter);
    if (gradient.device() == device_)
      at::div_out(gradient, sums[index], numbers[parameters.size()]);
    else
      gradient.copy_(sums[index] / numbers[parameters.size()]);
  }
  return std::isfinite(numbers[parameters.size() + 1]);
}

step_tally step_exchange::close(communicator& world, const at::Tensor& loss, step_tally own,
                                const std::vector<at::Tensor>& buffers) {
  const at::NoGradGuard no_grad;
  const bool counts = loss.defined() && own.weight > 0;
  const std::array<double, 4> numbers = {counts ? loss.item<double>() * own.weight : 0,
                                         counts ? own.weight : 0, static_cast<double>(own.samples),
                                         own.finite ? 0.0 : 1.0};
  const auto shared = lent_.add(at::tensor(at::ArrayRef(numbers), at::kDouble).to(device_));

  at::Tensor packed;
  if (!buffers.empty() && world.size() > 1) {
    std::vector<at::Tensor> pieces;
    pieces.reserve(buffers.size());
    for (const auto& buffer : buffers)
      pieces.push_back(buffer.contiguous().view({buffer.numel()}).view(at::kByte));
    packed = lent_.add(at::cat(pieces));
  }
  timed_exchange(world, device_, [&] {
    world.start_all_reduce(shared);
    if (packed.defined())
      world.start_broadcast(packed, 0);
  });
  lent_.clear();
  if (packed.defined() && world.rank() != 0) {
    int64_t begin = 0;
    for (const auto& buffer : buffers) {
      const auto bytes = static_cast<int64_t>(buffer.nbytes());
      // The copy is aligned for its type, which its place among the others need not be.
      buffer.copy_(
          packed.narrow(0, begin, bytes).clone().view(buffer.scalar_type()).view_as(buffer));
      begin += bytes;
    }
  }
  const auto here = shared.cpu();
  const auto* sums = here.const_data_ptr<double>();
  const auto mean = sums[1] > 0 ? sums[0] / sums[1] : 0;
  return {.loss = mean,
          .weight = sums[1],
          .samples = static_cast<int64_t>(sums[2]),
          .finite = sums[3] == 0 && std::isfinite(mean)};
}

} // namespace troupe
