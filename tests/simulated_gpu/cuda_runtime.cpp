// The calls of CUDA's runtime that troupe makes, on the simulated GPU.
#include "tests/simulated_gpu/cuda_handles.hpp"

#include <cstring>
#include <mutex>

namespace gpu = troupe::testing::gpu;

namespace {

std::mutex allocating;
std::map<void*, std::pair<int, size_t>> allocations; ///< The card and the size of each.

template <class Call>
cudaError_t as_cuda_call(const Call& call) {
  try {
    call();
    return cudaSuccess;
  } catch (const gpu::error& failure) {
    return static_cast<cudaError_t>(failure.code);
  }
}

gpu::event& event_of(cudaEvent_t handle) {
  return *reinterpret_cast<gpu::event*>(handle);
}

} // namespace

const char* cudaGetErrorString(cudaError_t error) {
  return gpu::describe(static_cast<gpu::status>(error));
}

cudaError_t cudaGetLastError() {
  return as_cuda_call([] { gpu::require_sound(gpu::current_card()); });
}

cudaError_t cudaDriverGetVersion(int* version) {
  return as_cuda_call([&] { *version = CUDART_VERSION; });
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = gpu::card_count();
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int* device) {
  return as_cuda_call([&] { *device = gpu::current_card(); });
}

cudaError_t cudaSetDevice(int device) {
  return as_cuda_call([&] { gpu::select_card(device); });
}

cudaError_t cudaDeviceSynchronize() {
  return as_cuda_call([] { gpu::stream::synchronize_card(gpu::current_card()); });
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return as_cuda_call([&] {
    *address = gpu::allocate(gpu::current_card(), bytes);
    const std::lock_guard lock(allocating);
    allocations[*address] = {gpu::current_card(), bytes};
  });
}

cudaError_t cudaFree(void* address) {
  std::unique_lock lock(allocating);
  const auto [card, bytes] = allocations.extract(address).mapped();
  lock.unlock();
  const auto result = as_cuda_call([card = card] { gpu::stream::synchronize_card(card); });
  gpu::deallocate(card, address, bytes);
  return result;
}

// It takes its turn on the default stream, and follows no other.
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const bool uploads = kind == cudaMemcpyHostToDevice;
  return as_cuda_call([&] {
    auto& queue = gpu::stream_of(nullptr);
    queue.launch({"a copy", {{uploads ? to : from, bytes, uploads}}, [=](uint64_t) {
                    std::memcpy(uploads ? gpu::host_address(to) : to,
                                uploads ? from : gpu::host_address(from), bytes);
                  }});
    queue.synchronize();
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  return as_cuda_call([&] { *lowest = *highest = 0; });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/,
                                         int /*priority*/) {
  return as_cuda_call([&] { *stream = gpu::handle_of(*new gpu::stream(gpu::current_card())); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return as_cuda_call([&] { delete &gpu::stream_of(stream); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  bool idle = true;
  const auto result = as_cuda_call([&] { idle = gpu::stream_of(stream).query(); });
  return idle ? result : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return as_cuda_call([&] { gpu::stream_of(stream).synchronize(); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return as_cuda_call([&] { gpu::stream_of(stream).wait(event_of(event)); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return as_cuda_call([&] { *event = reinterpret_cast<cudaEvent_t>(new gpu::event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return as_cuda_call([&] { event_of(event) = gpu::stream_of(stream).record(); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return as_cuda_call([&] { delete &event_of(event); });
}
