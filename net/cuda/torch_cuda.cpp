#include "net/cuda/torch_gpu.hpp"

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAStream.h>

namespace troupe::torch_gpu {
namespace {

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

} // namespace

c10::DeviceType type() {
  return c10::DeviceType::CUDA;
}

cudaStream_t current_stream(int device) {
  return c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(device));
}

std::unique_ptr<device_graph> make_graph() {
  return std::make_unique<cuda_graph>();
}

} // namespace troupe::torch_gpu
