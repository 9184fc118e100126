#pragma once

#include "net/comm/device_graph.hpp"
#include "net/comm/gpu_fault.hpp"

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

namespace c10 {
enum class DeviceType : int8_t; // NOLINT(readability-identifier-naming): libtorch's name.
}

namespace troupe {

/// Loads the CUDA module, and with it libtorch's CUDA half and NCCL, without starting CUDA.
/// libtorch looks for that half only once, so this must come before any use of libtorch. A failure
/// is left for `load_cuda` to report.
void preload_cuda(const std::filesystem::path& module) noexcept;

/// Loads the module if that is still to do, and starts CUDA. Throws `input_error`, saying how to
/// mend it, if GPUs cannot be used.
void load_cuda(const std::filesystem::path& module);

/// What libtorch calls the module's devices: CUDA, except on the tests' simulated GPU.
c10::DeviceType gpu_type();

/// The CUDA stream on which libtorch queues the calling thread's work.
void* current_stream(int device);

/// Waits for all work on a CUDA device.
void drain_device(int device);

/// What has spoilt that device for this process, if anything has. Any thread; it waits for no
/// kernel.
std::optional<gpu_fault> find_gpu_fault(int device);

std::unique_ptr<device_graph> make_cuda_graph();

} // namespace troupe
