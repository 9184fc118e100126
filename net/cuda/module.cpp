// Every call to CUDA is in this file.

#include "config/errors.hpp"
#include "net/comm/cuda_module.hpp"
#include "net/cuda/nccl_communicator.hpp"
#include "net/cuda/nccl_setup.hpp"

#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <cstdlib>

namespace troupe {
namespace {

class cuda_stream final : public device_stream {
public:
  explicit cuda_stream(int device)
      : device_(at::kCUDA, static_cast<c10::DeviceIndex>(std::max(device, 0))) {}

  std::unique_ptr<device_stream> another() const override {
    return std::make_unique<cuda_stream>(device_.index());
  }

  void select_device() override {
    if (c10::cuda::SetDevice(device_.index()) != cudaSuccess)
      cudaGetLastError();
  }

  at::Tensor on_device(const at::Tensor& tensor) override {
    if (tensor.device() == device_)
      return tensor;
    if (!tensor.is_cpu())
      throw std::invalid_argument("a tensor on " + tensor.device().str() +
                                  " cannot travel through a communicator on " + device_.str());
    return tensor.detach().to(device_);
  }

  cudaStream_t after_current_stream() override {
    if (stream_ == nullptr)
      open();
    C10_CUDA_CHECK(cudaEventRecord(hand_over_, c10::cuda::getCurrentCUDAStream(device_.index())));
    C10_CUDA_CHECK(cudaStreamWaitEvent(stream_, hand_over_, 0));
    return stream_;
  }

  void before_current_stream() override {
    if (stream_ == nullptr)
      return;
    C10_CUDA_CHECK(cudaEventRecord(hand_over_, stream_));
    C10_CUDA_CHECK(
        cudaStreamWaitEvent(c10::cuda::getCurrentCUDAStream(device_.index()), hand_over_, 0));
  }

  bool idle() override {
    const auto state = cudaStreamQuery(stream_);
    if (state == cudaErrorNotReady) {
      cudaGetLastError(); // Or libtorch's next check would report it.
      return false;
    }
    C10_CUDA_CHECK(state);
    return true;
  }

  void close() override {
    if (hand_over_ == nullptr)
      return;
    select_device();
    if (stream_ != nullptr) {
      cudaStreamSynchronize(stream_);
      cudaStreamDestroy(std::exchange(stream_, nullptr));
    }
    cudaEventDestroy(std::exchange(hand_over_, nullptr));
    cudaGetLastError();
  }

private:
  // Non-blocking, or it would take turns with the default stream and nothing would overlap. It has
  // the highest priority because peers spin until its kernels run.
  void open() {
    int lowest = 0;
    int highest = 0;
    C10_CUDA_CHECK(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&hand_over_, cudaEventDisableTiming));
    C10_CUDA_CHECK(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest));
  }

  at::Device device_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t hand_over_ = nullptr;
};

class cuda_graph final : public device_graph {
public:
  void record(const std::function<void()>& work) override {
    // Other threads, such as NCCL's, may go on calling CUDA meanwhile.
    graph_.capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
    try {
      work();
    } catch (...) {
      give_up();
      throw;
    }
    graph_.capture_end();
  }

  void replay() override { graph_.replay(); }

private:
  // Ending a spoilt recording fails too, with an error that only echoes the first.
  void give_up() {
    try {
      graph_.capture_end();
    } catch (const c10::Error&) {
      cudaGetLastError();
    }
  }

  at::cuda::CUDAGraph graph_;
};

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

constexpr cuda_module module_functions{
    .prepare =
        [] {
          prepare_nccl();
          require_gpu();
        },
    .make_communicator =
        [](const communicator_options& options) {
          return make_nccl_communicator(options, std::make_unique<cuda_stream>(options.device));
        },
    .drain_device =
        [](int device) {
          const c10::cuda::CUDAGuard guard(static_cast<c10::DeviceIndex>(std::max(device, 0)));
          c10::cuda::device_synchronize();
        },
    .make_graph = []() -> std::unique_ptr<device_graph> { return std::make_unique<cuda_graph>(); },
};

} // namespace
} // namespace troupe

const troupe::cuda_module* troupe_cuda_module_2() {
  return &troupe::module_functions;
}
