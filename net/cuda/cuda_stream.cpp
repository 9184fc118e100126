#include "net/cuda/cuda_stream.hpp"

#include <stdexcept>
#include <string>
#include <utility>

namespace troupe {

// CUDA also keeps an error as the thread's last, which libtorch's next check would report. So it is
// cleared wherever a call may have failed.

void check_cuda(cudaError_t result) {
  if (result == cudaSuccess)
    return;
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(result));
}

void cuda_stream::select_device() const {
  if (cudaSetDevice(device_) != cudaSuccess)
    cudaGetLastError();
}

cudaStream_t cuda_stream::after(cudaStream_t other) {
  if (stream_ == nullptr)
    open();
  check_cuda(cudaEventRecord(hand_over_, other));
  check_cuda(cudaStreamWaitEvent(stream_, hand_over_, 0));
  return stream_;
}

void cuda_stream::before(cudaStream_t other) {
  if (stream_ == nullptr)
    return;
  check_cuda(cudaEventRecord(hand_over_, stream_));
  check_cuda(cudaStreamWaitEvent(other, hand_over_, 0));
}

bool cuda_stream::idle() const {
  const auto state = cudaStreamQuery(stream_);
  if (state == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  check_cuda(state);
  return true;
}

void cuda_stream::drain() const {
  if (stream_ == nullptr)
    return;
  select_device();
  cudaStreamSynchronize(stream_);
  cudaGetLastError();
}

void cuda_stream::close() {
  if (hand_over_ == nullptr)
    return;
  drain();
  if (stream_ != nullptr)
    cudaStreamDestroy(std::exchange(stream_, nullptr));
  cudaEventDestroy(std::exchange(hand_over_, nullptr));
  cudaGetLastError();
}

// Non-blocking, or it would take turns with the default stream and nothing would overlap. It has
// the highest priority because peers spin until its kernels run.
void cuda_stream::open() {
  int lowest = 0;
  int highest = 0;
  check_cuda(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  check_cuda(cudaEventCreateWithFlags(&hand_over_, cudaEventDisableTiming));
  check_cuda(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest));
}

} // namespace troupe
