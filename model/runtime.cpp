#include "model/runtime.hpp"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>

#include <malloc.h>

namespace troupe {
namespace {

/// Guards what libtorch keeps for the whole process.
std::mutex torch_globals;

void seed_generator(c10::Device device, uint64_t seed) {
  auto generator = at::globalContext().defaultGenerator(device);
  const std::lock_guard lock(generator.mutex());
  generator.set_current_seed(seed);
}

} // namespace

c10::Device device_at(int index) {
  return index < 0 ? c10::Device(at::kCPU)
                   : c10::Device(at::kCUDA, static_cast<c10::DeviceIndex>(index));
}

void tune_for_training(int threads, bool repeatable_cuda) {
  const std::lock_guard lock(torch_globals);
  // By default glibc hands large blocks back at once, and each step would fault them in afresh.
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 512 << 20);

  // AdamW's moments decay into denormals wherever the gradient stays zero, and those are slow.
  // Compute threads inherit this from the thread that starts them, so it comes first.
  auto& context = at::globalContext();
  context.setFlushDenormal(true);
  if (at::get_num_threads() != threads)
    at::set_num_threads(threads);
  if (context.deterministicAlgorithms() != repeatable_cuda)
    context.setDeterministicAlgorithms(repeatable_cuda, /*warn_only=*/true);
}

void release_free_memory(c10::Device device) {
  if (!device.is_cpu())
    at::accelerator::emptyCache();
  ::malloc_trim(0);
}

void seed_generators(uint64_t seed, c10::Device device) {
  const random_stream briefly(seed, device);
}

random_stream::random_stream(uint64_t seed, c10::Device device) : turn_(torch_globals) {
  seed_generator(at::kCPU, seed);
  if (!device.is_cpu())
    seed_generator(device, seed);
}

} // namespace troupe
