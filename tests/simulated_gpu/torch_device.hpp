#pragma once

#include "tests/simulated_gpu/stream.hpp"

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

namespace troupe::testing::gpu {

/// To libtorch the cards are "sim:0" and so on.
inline constexpr auto device_type = c10::DeviceType::PrivateUse1;

/// The one on which libtorch queues the calling thread's work.
stream& current_stream(int card);

/// The seed of one kernel, from a generator of the device or else the card's default one.
uint64_t next_seed(const std::optional<at::Generator>& generator, int card);

/// What a kernel sees of a tensor on the device. It does not keep the memory.
at::Tensor host_view(const at::Tensor& tensor);

/// Notes the tensor's memory among that of `work`.
void touch(kernel& work, const at::Tensor& tensor, bool writes);

} // namespace troupe::testing::gpu
