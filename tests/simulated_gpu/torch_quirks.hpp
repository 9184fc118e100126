#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace troupe::testing::gpu {

/// Where CUDA's kernel for a call is known to round in its own way: what does the same to the
/// result of the CPU's kernel. Throws if libtorch would refuse the call on CUDA.
std::function<void(const at::Tensor&)>
quirk_of(const c10::OperatorHandle& called, const std::vector<c10::IValue>& arguments, int card);

} // namespace troupe::testing::gpu
