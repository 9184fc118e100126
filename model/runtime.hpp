#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <mutex>

namespace troupe {

/// The CUDA device with this index, or for -1 the CPU.
c10::Device device_at(int index);

/// Sets up libtorch and the allocator for training on the calling thread.
void tune_for_training(int threads, bool repeatable_cuda);

/// Gives freed memory back to the system, which `tune_for_training` stops the allocator from doing.
void release_free_memory(c10::Device device);

/// Seeds libtorch's default generators: that of the CPU, and that of `device`.
void seed_generators(uint64_t seed, c10::Device device);

/// While it lives, libtorch's default generators follow one seed and belong to this thread.
/// They are global, so trainers that share a process take turns.
class random_stream {
public:
  random_stream(uint64_t seed, c10::Device device);

private:
  std::lock_guard<std::mutex> turn_;
};

} // namespace troupe
