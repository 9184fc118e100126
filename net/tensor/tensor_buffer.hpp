#pragma once

#include "net/comm/communicator.hpp"

#include <ATen/core/Tensor.h>

namespace troupe {

/// The memory of a tensor, which the buffer keeps alive. On a GPU it is ready when the calling
/// thread's stream is. Throws `std::invalid_argument` unless the tensor is dense and contiguous.
buffer buffer_of(const at::Tensor& tensor);

/// Moves a tensor's storage to memory from `world.allocate_shared`, if there is any. The storage
/// may be zeroed now, and again when `world` is closed.
void expose(communicator& world, const at::Tensor& tensor);

} // namespace troupe
