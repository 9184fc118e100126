#pragma once

#include "net/comm/communicator.hpp"
#include "net/cuda/device_stream.hpp"

namespace troupe {

/// A communicator whose collectives NCCL runs on `stream`. CPU tensors go by way of the device.
std::shared_ptr<communicator> make_nccl_communicator(const communicator_options& options,
                                                     std::unique_ptr<device_stream> stream);

} // namespace troupe
