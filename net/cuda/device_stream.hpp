#pragma once

#include <ATen/core/ATen_fwd.h>
#include <memory>
#include <nccl.h>

namespace troupe {

/// The CUDA stream that a communicator's collectives run on: all that NCCL's control flow needs
/// from CUDA. Making one does not touch the device.
class device_stream {
public:
  virtual ~device_stream() = default;

  /// A second stream on the same device.
  virtual std::unique_ptr<device_stream> another() const = 0;

  /// Makes the device current on the calling thread. Any thread; never throws, since a
  /// broken device fails the next call anyway.
  virtual void select_device() = 0;

  /// `tensor` itself if it is on the device, and a copy there if it is on the CPU.
  virtual at::Tensor on_device(const at::Tensor& tensor) = 0;

  /// The stream, made to wait for all that libtorch has queued on the caller's current stream.
  virtual cudaStream_t after_current_stream() = 0;

  /// Makes the caller's current stream wait for all that is queued on this one.
  virtual void before_current_stream() = 0;

  /// Whether all queued work has ended. Never blocks.
  virtual bool idle() = 0;

  /// Waits for all queued work and frees the stream. Never throws.
  virtual void close() = 0;
};

} // namespace troupe
