#pragma once

#include "tests/simulated_gpu/stream.hpp"

#include <cuda_runtime_api.h>

namespace troupe::testing::gpu {

inline cudaStream_t handle_of(stream& queue) {
  return reinterpret_cast<cudaStream_t>(&queue);
}

inline stream& stream_of(cudaStream_t handle) {
  return handle != nullptr ? *reinterpret_cast<stream*>(handle)
                           : stream::default_of(current_card());
}

} // namespace troupe::testing::gpu
