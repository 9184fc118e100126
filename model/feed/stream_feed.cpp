#include "model/feed/stream_feed.hpp"

#include "model/feed/rows.hpp"
#include "model/tensors/runtime.hpp"
#include "model/tensors/timed_exchange.hpp"

#include <ATen/ATen.h>

#include <thread>

namespace troupe {
namespace {

constexpr std::chrono::milliseconds first_stream_pause{1};
constexpr std::chrono::milliseconds longest_stream_pause{20};

/// Tells of a wait for data for as long as it lives.
class data_wait {
public:
  explicit data_wait(const std::function<void(bool)>& tell) : tell_(tell) {
    if (tell_)
      tell_(true);
  }
  ~data_wait() {
    if (tell_)
      tell_(false);
  }

private:
  const std::function<void(bool)>& tell_;
  timed_as loading_{activity::data};
};

} // namespace

stream_feed::stream_feed(stream_source stream, const trainer_options& options, at::Device device)
    : stream_(std::move(stream)), awaiting_data_(options.awaiting_data), device_(device),
      seed_(options.job.seed), wanted_batch_(options.job.batch) {
  if (!stream_.next)
    throw input_error("the model's train source has no function to call");
  if (options.job.exact)
    throw input_error("job.exact needs the same samples on any number of workers, which a stream "
                      "cannot give; turn it off, or use a data set or a function as the source");
}

void stream_feed::draw(int64_t step, const communicator& world, const std::stop_token& stop) {
  if (std::exchange(taken_for_, step) != step) {
    taken_.clear();
    taken_count_ = 0;
    draws_ = 0;
  }
  if (ended_ || taken_count_ > 0)
    return;
  // Or workers that draw from libtorch's generator would all make the same samples.
  seed_generators(mix_seed({seed_, static_cast<uint64_t>(step), static_cast<uint64_t>(world.rank()),
                            draws_++, static_cast<uint64_t>(world.size())}),
                  device_);
  const auto share = index_range{0, wanted_batch_}.part(world.rank(), world.size()).size();
  const stream_request request{std::max<int64_t>(share, 1), step, world.rank(), world.size(), stop};
  const data_wait waiting(awaiting_data_);
  auto next = call_user(stop, [&] { return stream_.next(request); });
  // A stream may say anything to get out of its wait.
  ended_ = !next && !stop.stop_requested();
  taken_ = std::move(next).value_or(tensor_map());
  taken_count_ = count_rows(taken_, "the model's stream");
}

bool stream_feed::gather(int64_t step, communicator& world, const std::stop_token& stop) {
  for (auto pause = first_stream_pause;; pause = std::min(2 * pause, longest_stream_pause)) {
    draw(step, world, stop);
    // A count for each rank, and then the number of streams that go on.
    const auto table = at::zeros({world.size() + 1}, at::kLong);
    const std::span counts(table.data_ptr<int64_t>(), static_cast<size_t>(world.size()));
    auto& running = table.data_ptr<int64_t>()[world.size()];
    counts[world.rank()] = taken_count_;
    running = ended_ ? 0 : 1;
    const auto shared = table.to(device_);
    timed_exchange(world, device_, {[&] { world.start_all_reduce(buffer_of(shared)); }});
    table.copy_(shared);

    batch_size_ = 0;
    for (int rank = 0; rank < world.size(); ++rank) {
      if (batch_size_ == 0)
        first_rank_ = rank;
      if (rank == world.rank())
        own_ = {batch_size_, batch_size_ + taken_count_};
      batch_size_ += counts[rank];
    }
    if (batch_size_ > 0 || running == 0)
      return batch_size_ > 0;
    const data_wait waiting(awaiting_data_);
    std::this_thread::sleep_for(pause);
  }
}

tensor_map stream_feed::rows(index_range positions) const {
  tensor_map part;
  // Copies, since a model may change its batch and the step may run again.
  for (const auto& [name, tensor] : taken_)
    part[name] = tensor.detach()
                     .narrow(0, positions.begin - own_.begin, positions.size())
                     .to(device_, tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
  return part;
}

} // namespace troupe
