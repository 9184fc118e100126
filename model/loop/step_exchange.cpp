#include "model/loop/step_exchange.hpp"

#include "model/tensors/timed_exchange.hpp"

#include <ATen/ATen.h>

#include <cmath>

namespace troupe {
namespace {

/// A loop may average several sets of parameters, such as a GAN's two, and change them as it goes.
/// Each reducer holds a copy of its set's gradients, so few are kept.
constexpr size_t most_reducers = 3;

/// Gives all members rank 0's buffers, in one broadcast.
class buffer_broadcast {
public:
  buffer_broadcast(communicator& world, const std::vector<at::Tensor>& buffers)
      : world_(world), buffers_(buffers) {}

  void start() {
    if (buffers_.empty() || world_.size() == 1)
      return;
    std::vector<at::Tensor> pieces;
    pieces.reserve(buffers_.size());
    for (const auto& each : buffers_)
      pieces.push_back(each.contiguous().view({each.numel()}).view(at::kByte));
    packed_ = at::cat(pieces);
    world_.start_broadcast(buffer_of(packed_), 0);
  }

  /// After the wait.
  void unpack() const {
    if (!packed_.defined() || world_.rank() == 0)
      return;
    int64_t begin = 0;
    for (const auto& each : buffers_) {
      const auto bytes = static_cast<int64_t>(each.nbytes());
      // The copy is aligned for its type, which its place among the others need not be.
      each.copy_(packed_.narrow(0, begin, bytes).clone().view(each.scalar_type()).view_as(each));
      begin += bytes;
    }
  }

private:
  communicator& world_;
  const std::vector<at::Tensor>& buffers_;
  at::Tensor packed_;
};

} // namespace

void step_exchange::reset() {
  exposed_ = 0;
  for (auto& each : reducers_) {
    each.joined = false;
    each.sums->clear();
  }
}

// Newcomers have none of the reducers, so what is done together depends on this generation alone.
reducer& step_exchange::reducer_for(communicator& world, const std::vector<at::Tensor>& parameters,
                                    bool hooks) {
  const auto found = std::ranges::find_if(reducers_, [&](const cached_reducer& each) {
    return each.hooks == hooks &&
           std::ranges::equal(each.parameters, parameters, &at::Tensor::is_same);
  });
  if (found != reducers_.end()) {
    reducers_.splice(reducers_.begin(), reducers_, found);
  } else {
    reducers_.resize(std::min(reducers_.size(), most_reducers - 1));
    std::vector<named_tensor> named;
    for (const auto& each : parameters) {
      if (each.is_complex())
        throw std::runtime_error("only the gradients of real parameters can be averaged");
      named.push_back({c10::str("of the shape ", each.sizes()), each});
    }
    reducers_.push_front({parameters, hooks,
                          std::make_unique<reducer>(lay_out_parameters(named, {}, true), device_,
                                                    job_, bucket_bytes_, hooks)});
  }
  auto& latest = reducers_.front();
  // Shared memory is freed only with its generation.
  if (!std::exchange(latest.joined, true) && ++exposed_ <= most_reducers)
    latest.sums->expose_to(world);
  return *latest.sums;
}

bool step_exchange::average_gradients(communicator& world,
                                      const std::vector<at::Tensor>& parameters, double weight) {
  auto& sums = reducer_for(world, parameters, false);
  const at::NoGradGuard no_grad;
  sums.begin(world, false);
  sums.take_gradients(weight);
  sums.tally(weight, 0);
  const bool finite = std::isfinite(sums.finish().gradient_norm);
  sums.give_gradients(false);
  return finite;
}

step_tally step_exchange::close(communicator& world, const at::Tensor& loss, const step_tally& own,
                                const std::vector<at::Tensor>& buffers) {
  const at::NoGradGuard no_grad;
  const bool counts = loss.defined() && own.weight > 0;
  std::vector<double> numbers = {counts ? loss.item<double>() * own.weight : 0,
                                 counts ? own.weight : 0, static_cast<double>(own.samples),
                                 own.finite ? 0.0 : 1.0, static_cast<double>(own.rates)};
  numbers.insert(numbers.end(), own.more.begin(), own.more.end());
  const auto shared = at::tensor(at::ArrayRef(numbers), at::kDouble).to(device_);
  buffer_broadcast first_buffers(world, buffers);
  timed_exchange(world, device_, {[&] {
                   world.start_all_reduce(buffer_of(shared));
                   first_buffers.start();
                 }});
  first_buffers.unpack();
  const auto here = shared.cpu();
  const auto* sums = here.const_data_ptr<double>();
  const auto mean = sums[1] > 0 ? sums[0] / sums[1] : 0;
  return {.loss = mean,
          .weight = sums[1],
          .samples = static_cast<int64_t>(sums[2]),
          .finite = sums[3] == 0 && std::isfinite(mean),
          .rates = static_cast<int64_t>(sums[4]),
          .more = {sums + 5, sums + numbers.size()}};
}

step_tally step_exchange::backward(communicator& world, const std::vector<at::Tensor>& parameters,
                                   const at::Tensor& loss, const step_tally& own,
                                   const std::vector<at::Tensor>& buffers) {
  auto& sums = reducer_for(world, parameters, true);
  const double weight = loss.defined() ? own.weight : 0;
  sums.begin(world, false);
  sums.tally(weight, own.samples, own.rates);
  if (weight > 0)
    sums.backward(loss, {.weight = weight});
  const at::NoGradGuard no_grad;
  buffer_broadcast first_buffers(world, buffers);
  const auto& all = sums.finish([&] { first_buffers.start(); });
  first_buffers.unpack();
  sums.give_gradients(true);
  return {.loss = all.weight > 0 ? all.loss / all.weight : 0,
          .weight = all.weight,
          .samples = all.samples,
          .finite = std::isfinite(all.loss) && std::isfinite(all.gradient_norm),
          .rates = all.check};
}

} // namespace troupe
