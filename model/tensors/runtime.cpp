#include "model/tensors/runtime.hpp"

#include "net/comm/cuda_loader.hpp"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include <malloc.h>
#include <sys/mman.h>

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
                   : c10::Device(gpu_type(), static_cast<c10::DeviceIndex>(index));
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
  // If it is only to warn, attention keeps a backward kernel that is not deterministic.
  context.setDeterministicAlgorithms(repeatable_cuda, /*warn_only=*/false);
}

void release_free_memory(c10::Device device) {
  release_gpu_cache(device);
  ::malloc_trim(0);
}

void release_gpu_cache(c10::Device device) {
  if (!device.is_cpu())
    at::accelerator::emptyCache();
}

at::Tensor flat_zeros(int64_t size, at::ScalarType type, c10::Device device) {
  constexpr size_t least_mapped_bytes = size_t{256} << 10;
  const auto bytes = static_cast<size_t>(size) * c10::elementSize(type);
  if (!device.is_cpu() || bytes < least_mapped_bytes)
    return at::zeros({size}, at::device(device).dtype(type));
  void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED)
    throw std::runtime_error(c10::str("cannot allocate memory: ", bytes, " bytes"));
  ::madvise(start, bytes, MADV_HUGEPAGE);
  return at::from_blob(start, {size}, [bytes](void* at) { ::munmap(at, bytes); }, type);
}

void seed_generators(uint64_t seed, c10::Device device) {
  const random_stream briefly(seed, device);
}

random_stream::random_stream(uint64_t seed, c10::Device device) : turn_(torch_globals) {
  seed_generator(at::kCPU, seed);
  if (!device.is_cpu())
    seed_generator(device, seed);
}

bfloat16_autocast::bfloat16_autocast(c10::Device device) : type_(device.type()) {
  at::autocast::set_autocast_dtype(type_, at::kBFloat16);
  at::autocast::set_autocast_enabled(type_, true);
}

bfloat16_autocast::~bfloat16_autocast() {
  at::autocast::set_autocast_enabled(type_, false);
  at::autocast::clear_cache(); // Its copies of the weights would outlast the update.
}

} // namespace troupe
