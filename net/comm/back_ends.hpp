#pragma once

#include "net/comm/communicator.hpp"

namespace troupe {

/// What the communicators for CPUs have in common.
class host_communicator : public communicator {
public:
  using communicator::communicator;

private:
  std::shared_ptr<communicator> make_branch(const communicator_options& options) const override {
    return make_communicator(options);
  }
};

/// For CPU workers of one node.
std::shared_ptr<communicator> make_shared_memory_communicator(const communicator_options& options);

/// For CPU workers of several nodes.
std::shared_ptr<communicator> make_gloo_communicator(const communicator_options& options);

/// For CPU workers of several nodes, some of which have more than one.
std::shared_ptr<communicator> make_tiered_communicator(const communicator_options& options);

/// For GPU workers. It comes from the module that `load_cuda` loaded.
std::shared_ptr<communicator> make_nccl_communicator(const communicator_options& options);

} // namespace troupe
