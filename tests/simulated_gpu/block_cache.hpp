#pragma once

#include "tests/simulated_gpu/stream.hpp"

#include <mutex>

namespace troupe::testing::gpu {

/// A caching allocator with the habits of libtorch's. A freed block is handed out again at once, to
/// the stream that it was made for. A recording has blocks of its own, and while it is made, no
/// cached block is freed to make room.
class block_cache {
public:
  static block_cache& instance();

  /// For the stream, or for the recording that it is making.
  void* take(const stream& owner, size_t bytes);
  void give_back(void* address);

  /// Frees the cached blocks of a card, for which it waits.
  void release(int card);

  /// Until `close_pool`, the blocks that the stream takes while it records are kept for that.
  int64_t open_pool(const stream& recorder);
  void close_pool(int64_t pool);

  struct usage {
    size_t reserved = 0;
    size_t peak = 0;
  };
  usage usage_of(int card);
  void reset_peak(int card);

private:
  struct block {
    int card = 0;
    int64_t pool = 0; ///< A stream's id, or a negative number for a recording.
    size_t bytes = 0;

    auto operator<=>(const block&) const = default;
  };

  std::mutex mutex_;
  std::map<void*, block> taken_;
  std::multimap<block, void*> cached_;
  std::map<int64_t, int64_t> latest_pools_; ///< By stream.
  std::set<int64_t> open_pools_;
  int64_t last_pool_ = 0;
  std::map<int, usage> usage_;
};

} // namespace troupe::testing::gpu
