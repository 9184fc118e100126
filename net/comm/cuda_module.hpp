#pragma once

#include "net/comm/communicator.hpp"
#include "net/comm/cuda_loader.hpp"

namespace troupe {

/// What the CUDA module offers to the program that loads it.
struct cuda_module {
  c10::DeviceType gpu_type;
  /// Throws `input_error` unless NCCL and a GPU can be used.
  void (*prepare)();
  std::shared_ptr<communicator> (*make_communicator)(const communicator_options& options);
  void* (*current_stream)(int device);
  void (*drain_device)(int device);
  std::optional<gpu_fault> (*find_fault)(int device);
  std::unique_ptr<device_graph> (*make_graph)();
};

} // namespace troupe

/// The module's one entry point. Its number changes with the layout of `cuda_module` or
/// `communicator`, so that a module from another build is refused.
extern "C" const troupe::cuda_module* troupe_cuda_module_4();
