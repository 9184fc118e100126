#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <mutex>

namespace troupe {

/// Sets up libtorch and the allocator for training on the calling thread.
void tune_for_training(int threads, bool repeatable_cuda);

/// Gives freed memory back to the system, which `tune_for_training` stops the allocator from doing.
void release_free_memory(c10::Device device);

/// While it lives, libtorch's default generators follow one seed and belong to this thread.
/// They are global, so trainers that share a process take turns.
class random_stream {
public:
  random_stream(uint64_t seed, c10::Device device);

private:
  std::lock_guard<std::mutex> turn_;
};

} // namespace troupe
