#include "model/exchange/gradient_exchange.hpp"

#include <algorithm>

namespace troupe {
namespace {

/// The link idles until the first bucket is full, and backward cannot hide the last one. So each
/// bucket holds only a small part of the gradient.
int64_t fitting_bucket_bytes(const std::vector<gradient_group>& groups) {
  constexpr int64_t least_buckets = 16;
  int64_t total = 0;
  for (const auto& group : groups)
    total += group.size * group.element_bytes;
  return std::max(total / least_buckets, int64_t{1} << 20U);
}

} // namespace

// Two NCCL communicators that are busy at once can deadlock, and split layers use another.
bool gradient_exchange::overlaps() const {
  return world_->overlaps() && data_group_ == nullptr;
}

void gradient_exchange::begin(communicator& world, communicator* data_group,
                              std::vector<gradient_group> groups) {
  world_ = &world;
  data_group_ = data_group;
  groups_ = std::move(groups);
  buckets_.clear();
  started_ = 0;
  const auto bucket_bytes = world.host_transport() != nullptr
                                ? std::min(bucket_bytes_, fitting_bucket_bytes(groups_))
                                : bucket_bytes_;
  size_t slot = 0;
  for (size_t index = 0; index < groups_.size(); ++index) {
    const auto& group = groups_[index];
    buckets_.push_back({index, 0, group.size, slot, slot});
    for (const auto start : group.slot_starts) {
      if (auto& open = buckets_.back();
          overlaps() && (start - open.begin) * group.element_bytes >= bucket_bytes) {
        open.end = start;
        buckets_.push_back({index, start, group.size, slot, slot});
      }
      buckets_.back().end_slot = ++slot;
    }
  }
}

void gradient_exchange::begin_pass(bool last) {
  last_pass_ = last;
  arrived_.assign(buckets_.back().end_slot, false);
  arrived_in_order_ = 0;
}

// Buckets leave in one order on all ranks, so one that holds an unused parameter keeps back the
// rest. The last waits for `start_rest`, so that it can also carry what is known only then.
void gradient_exchange::arrive(size_t slot) {
  arrived_[slot] = true;
  if (!last_pass_ || !overlaps())
    return;
  while (arrived_in_order_ < arrived_.size() && arrived_[arrived_in_order_])
    ++arrived_in_order_;
  while (started_ + 1 < buckets_.size() && buckets_[started_].end_slot <= arrived_in_order_)
    start_next();
}

void gradient_exchange::start_next() {
  const auto& bucket = buckets_[started_++];
  const auto& group = groups_[bucket.group];
  (group.of_part ? data_group_ : world_)->start_all_reduce(pack_(bucket), group.how);
}

void gradient_exchange::start_rest() {
  if (data_group_ != nullptr) {
    while (groups_[buckets_[started_].group].of_part)
      start_next();
    data_group_->wait();
  }
  while (started_ < buckets_.size())
    start_next();
}

} // namespace troupe
