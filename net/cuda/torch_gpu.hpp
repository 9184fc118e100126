#pragma once

#include "net/comm/device_graph.hpp"

#include <c10/core/DeviceType.h>
#include <cuda_runtime_api.h>
#include <memory>

/// All that the module needs of libtorch's CUDA half.
namespace troupe::torch_gpu {

c10::DeviceType type();

/// The stream on which libtorch queues the calling thread's work.
cudaStream_t current_stream(int device);

std::unique_ptr<device_graph> make_graph();

} // namespace troupe::torch_gpu
