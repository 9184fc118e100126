#pragma once

#include "net/comm/communicator.hpp"

namespace troupe {

/// For CPU workers of one node.
std::shared_ptr<communicator> make_shared_memory_communicator(const communicator_options& options);

/// For CPU workers of several nodes.
std::shared_ptr<communicator> make_gloo_communicator(const communicator_options& options);

/// For GPU workers. It comes from the module that `load_cuda` loaded.
std::shared_ptr<communicator> make_nccl_communicator(const communicator_options& options);

} // namespace troupe
