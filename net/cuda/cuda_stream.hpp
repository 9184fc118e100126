#pragma once

#include <ATen/core/ATen_fwd.h>
#include <c10/core/Device.h>
#include <cuda_runtime_api.h>

namespace troupe {

/// Throws `std::runtime_error` unless a call to CUDA has succeeded.
void check_cuda(cudaError_t result);

/// The stream that a communicator's collectives run on. Making one does not touch the device.
class cuda_stream {
public:
  explicit cuda_stream(int device);
  cuda_stream(const cuda_stream&) = delete;
  cuda_stream& operator=(const cuda_stream&) = delete;

  /// Makes the device current on the calling thread. Any thread; never throws, since a
  /// broken device fails the next call anyway.
  void select_device() const;

  /// `tensor` itself if it is on the device, and a copy there if it is on the CPU.
  at::Tensor on_device(const at::Tensor& tensor) const;

  /// The stream, made to wait for all that libtorch has queued on the caller's current stream.
  cudaStream_t after_current_stream();

  /// Makes the caller's current stream wait for all that is queued on this one.
  void before_current_stream();

  /// Whether all queued work has ended. Never blocks.
  bool idle() const;

  /// Waits for all queued work. Never throws.
  void drain() const;

  /// Drains the stream, and frees it.
  void close();

private:
  void open();

  c10::Device device_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t hand_over_ = nullptr;
};

} // namespace troupe
