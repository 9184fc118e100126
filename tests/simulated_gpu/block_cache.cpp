#include "tests/simulated_gpu/block_cache.hpp"

namespace troupe::testing::gpu {

block_cache& block_cache::instance() {
  static auto* const cache = new block_cache;
  return *cache;
}

void* block_cache::take(const stream& owner, size_t bytes) {
  constexpr size_t granule = 512;
  std::unique_lock lock(mutex_);
  const block wanted{owner.card(), owner.recording() ? latest_pools_.at(owner.id()) : owner.id(),
                     (bytes + granule - 1) / granule * granule};
  if (const auto found = cached_.extract(wanted))
    return taken_.emplace(found.mapped(), wanted).first->first;
  if (wanted.bytes > free_bytes(wanted.card) && !owner.recording()) {
    lock.unlock();
    release(wanted.card);
    lock.lock();
  }
  void* address = allocate(wanted.card, wanted.bytes);
  auto& used = usage_[wanted.card];
  used.peak = std::max(used.peak, used.reserved += wanted.bytes);
  return taken_.emplace(address, wanted).first->first;
}

void block_cache::give_back(void* address) {
  const std::lock_guard lock(mutex_);
  cached_.emplace(taken_.extract(address).mapped(), address);
}

void block_cache::release(int card) {
  std::multimap<block, void*> unused;
  std::unique_lock lock(mutex_);
  for (auto each = cached_.begin(); each != cached_.end();)
    if (const auto here = each++;
        here->first.card == card && !open_pools_.contains(here->first.pool))
      unused.insert(cached_.extract(here));
  lock.unlock();
  if (unused.empty())
    return;
  stream::synchronize_card(card);
  lock.lock();
  for (const auto& [freed, address] : unused) {
    deallocate(card, address, freed.bytes);
    usage_[card].reserved -= freed.bytes;
  }
}

int64_t block_cache::open_pool(const stream& recorder) {
  const std::lock_guard lock(mutex_);
  open_pools_.insert(--last_pool_);
  return latest_pools_[recorder.id()] = last_pool_;
}

void block_cache::close_pool(int64_t pool) {
  const std::lock_guard lock(mutex_);
  open_pools_.erase(pool);
}

block_cache::usage block_cache::usage_of(int card) {
  const std::lock_guard lock(mutex_);
  return usage_[card];
}

void block_cache::reset_peak(int card) {
  const std::lock_guard lock(mutex_);
  usage_[card].peak = usage_[card].reserved;
}

} // namespace troupe::testing::gpu
