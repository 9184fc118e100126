#pragma once

#include "net/comm/communicator.hpp"

namespace troupe {

/// A communicator whose collectives NCCL runs on a stream of their own. Buffers on the host go by
/// way of the device.
std::shared_ptr<communicator> make_communicator_on_gpu(const communicator_options& options);

} // namespace troupe
