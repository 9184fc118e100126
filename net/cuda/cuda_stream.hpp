#pragma once

#include <cuda_runtime_api.h>

namespace troupe {

/// Throws `std::runtime_error` unless a call to CUDA has succeeded.
void check_cuda(cudaError_t result);

/// The stream that a communicator's collectives run on. Making one does not touch the device.
class cuda_stream {
public:
  explicit cuda_stream(int device) : device_(device) {}
  cuda_stream(const cuda_stream&) = delete;
  cuda_stream& operator=(const cuda_stream&) = delete;

  /// Makes the device current on the calling thread. Any thread; never throws, since a
  /// broken device fails the next call anyway.
  void select_device() const;

  /// The stream, made to wait for all that is queued on `other`.
  cudaStream_t after(cudaStream_t other);

  /// Makes `other` wait for all that is queued on this one.
  void before(cudaStream_t other);

  /// Whether all queued work has ended. Never blocks.
  bool idle() const;

  /// Waits for all queued work. Never throws.
  void drain() const;

  /// Drains the stream, and frees it.
  void close();

private:
  void open();

  int device_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t hand_over_ = nullptr;
};

} // namespace troupe
