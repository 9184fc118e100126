#pragma once

#include "net/comm/device_graph.hpp"

#include <filesystem>
#include <memory>

namespace troupe {

/// Loads the CUDA module, and with it libtorch's CUDA half and NCCL. Call it before any other use
/// of libtorch. Throws `input_error`, saying how to mend it, if GPUs cannot be used.
void load_cuda(const std::filesystem::path& module);

/// Waits for all work on a CUDA device.
void drain_device(int device);

std::unique_ptr<device_graph> make_cuda_graph();

} // namespace troupe
