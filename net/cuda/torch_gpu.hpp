#pragma once

#include "net/comm/cuda_loader.hpp"

#include <cuda_runtime_api.h>
#include <memory>

/// All that the module needs of libtorch. The module for Python has none, and makes do without.
namespace troupe::torch_gpu {

c10::DeviceType type();

/// Whether libtorch has found its CUDA half.
bool is_loaded();
bool has_context(int device);

/// The stream on which libtorch queues the calling thread's work.
cudaStream_t current_stream(int device);

std::unique_ptr<device_graph> make_graph();

} // namespace troupe::torch_gpu
