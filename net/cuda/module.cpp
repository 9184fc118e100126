// What the CUDA module offers: its checks at the start, and the state of a device.

#include "base/errors.hpp"
#include "net/comm/cuda_module.hpp"
#include "net/cuda/cuda_stream.hpp"
#include "net/cuda/nccl_communicator.hpp"
#include "net/cuda/nccl_setup.hpp"
#include "net/cuda/torch_gpu.hpp"

#include <cstdlib>

namespace troupe {
namespace {

std::string cuda_version_text(int code) {
  return std::to_string(code / 1000) + "." + std::to_string(code % 1000 / 10);
}

void require_gpu() {
  int count = 0;
  const auto result = cudaGetDeviceCount(&count);
  if (result == cudaSuccess && count > 0)
    return;
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const auto needed = "CUDA " + cuda_version_text(CUDART_VERSION);
  if (driver == 0)
    throw input_error("no NVIDIA driver was found; install one for " + needed);
  if (result == cudaErrorInsufficientDriver)
    throw input_error("the NVIDIA driver supports CUDA " + cuda_version_text(driver) +
                      " and libtorch needs " + needed +
                      "; update the driver, point TORCH_ROOT at a libtorch for an older CUDA");
  if (result != cudaSuccess && result != cudaErrorNoDevice)
    throw input_error(std::string("CUDA does not start (") + cudaGetErrorString(result) +
                      "); see whether nvidia-smi works");
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  throw input_error(visible == nullptr
                        ? "CUDA finds no device; see whether nvidia-smi lists one"
                        : std::string("CUDA finds no device among \"") + visible +
                              "\"; check CUDA_VISIBLE_DEVICES and the agent's --gpus");
}

void require_torch_to_know_gpus() {
  if (!torch_gpu::is_loaded())
    throw input_error("libtorch was used before its CUDA half was loaded, and will not look for "
                      "that again; name the file libtorch_cuda.so in LD_PRELOAD");
}

/// Makes a call to CUDA on `device`, and leaves the thread's current device as it was.
template <class Call>
cudaError_t on_gpu(int device, const Call& call) {
  int before = 0;
  cudaGetDevice(&before);
  auto result = cudaSetDevice(device);
  if (result == cudaSuccess)
    result = call();
  // Choosing a device makes a context on it, and a new thread starts with device 0.
  if (before != device && torch_gpu::has_context(before))
    cudaSetDevice(before);
  cudaGetLastError();
  return result;
}

gpu_fault::source source_of(cudaError_t error) {
  switch (error) {
  case cudaErrorAssert:
    return gpu_fault::source::program;
  case cudaErrorECCUncorrectable:
  case cudaErrorNvlinkUncorrectable:
    return gpu_fault::source::hardware;
  default:
    return gpu_fault::source::unclear;
  }
}

// Every call returns a sticky error. One that waited could hang behind a collective.
std::optional<gpu_fault> find_fault(int device) {
  const auto state = on_gpu(device, [] { return cudaStreamQuery(nullptr); });
  if (state == cudaSuccess || state == cudaErrorNotReady)
    return std::nullopt;
  return gpu_fault{source_of(state), cudaGetErrorString(state)};
}

} // namespace
} // namespace troupe

const troupe::cuda_module* troupe_cuda_module_4() {
  using namespace troupe;
  static const cuda_module functions{
      .gpu_type = torch_gpu::type(),
      .prepare =
          [] {
            prepare_nccl();
            require_torch_to_know_gpus();
            require_gpu();
          },
      .make_communicator = make_communicator_on_gpu,
      .current_stream = [](int device) -> void* { return torch_gpu::current_stream(device); },
      .drain_device = [](int device) { check_cuda(on_gpu(device, cudaDeviceSynchronize)); },
      .find_fault = find_fault,
      .make_graph = torch_gpu::make_graph,
  };
  return &functions;
}
