#pragma once

#include <ATen/core/ATen_fwd.h>
#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>
#include <mutex>

namespace troupe {

/// The CUDA device with this index, or for -1 the CPU.
c10::Device device_at(int index);

/// Sets up libtorch and the allocator for training on the calling thread.
void tune_for_training(int threads, bool repeatable_cuda);

/// Gives freed memory back to the system, which `tune_for_training` stops the allocator from doing.
void release_free_memory(c10::Device device);

/// Frees what libtorch has cached on a GPU, which neither NCCL nor a recording could use. It waits
/// for the device.
void release_gpu_cache(c10::Device device);

/// A long-lived row of zeros that every step sweeps over. On the CPU it asks for huge pages,
/// and takes no memory until it is written.
at::Tensor flat_zeros(int64_t size, at::ScalarType type, c10::Device device);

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

/// While it lives, this thread's products and convolutions on `device` run in bfloat16.
class bfloat16_autocast {
public:
  explicit bfloat16_autocast(c10::Device device);
  bfloat16_autocast(const bfloat16_autocast&) = delete;
  bfloat16_autocast& operator=(const bfloat16_autocast&) = delete;
  ~bfloat16_autocast();

private:
  c10::DeviceType type_;
};

} // namespace troupe
