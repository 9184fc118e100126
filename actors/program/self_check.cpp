#include "actors/program/self_check.hpp"

#include "actors/state/checkup.hpp"
#include "actors/worker/program_id.hpp"
#include "net/comm/cuda_loader.hpp"

#include <ATen/DeviceAccelerator.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>
#include <torch/version.h>

#include <cstdio>
#include <sstream>

namespace troupe {
namespace {

/// Prints what `attempt` returns, or else what it throws and `cure`. Returns whether it passed.
template <class Attempt>
bool report_check(const char* check, const char* cure, const Attempt& attempt) {
  bool passed = false;
  std::string detail;
  try {
    detail = attempt();
    passed = true;
  } catch (const std::exception& error) {
    detail = error.what();
    detail = detail.substr(0, detail.find('\n')) + cure;
  }
  const auto result = passed ? finding::verdict::ok : finding::verdict::failed;
  std::printf("\n%s%d %s %s\n", std::string(checkup_mark).c_str(), static_cast<int>(result), check,
              detail.c_str());
  std::fflush(stdout);
  return passed;
}

void multiply_on(c10::Device device) {
  const auto square = at::ones({8, 8}, at::device(device));
  if (square.mm(square).sum().item<double>() != 512)
    throw std::runtime_error("a product of matrices on " + device.str() + " came out wrong");
}

} // namespace

int check_self(const std::string& cuda_module) {
  std::exception_ptr cuda_failure;
  try {
    if (!cuda_module.empty())
      load_cuda(cuda_module);
  } catch (const std::exception&) {
    cuda_failure = std::current_exception();
  }
  report_check("build", "", [] {
    return "the worker program runs; its checksum is " + std::to_string(program_id());
  });
  report_check("libtorch", "; install it again", [] {
    multiply_on(at::kCPU);
    return std::string(TORCH_VERSION " loads and computes");
  });
  if (cuda_module.empty())
    return 0;
  if (report_check("nccl", "", [&] {
        if (cuda_failure)
          std::rethrow_exception(cuda_failure);
        return std::string("the CUDA module and NCCL load, and suit the driver");
      }))
    report_check("gpus", "; see what nvidia-smi says, or leave that GPU out of --gpus", [] {
      const int count = static_cast<unsigned char>(at::accelerator::deviceCount());
      const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
      std::istringstream ids(visible != nullptr ? visible : "");
      for (int index = 0; index < count; ++index) {
        std::string id;
        std::getline(ids, id, ',');
        try {
          multiply_on({gpu_type(), static_cast<c10::DeviceIndex>(index)});
        } catch (const std::exception& error) {
          throw std::runtime_error("GPU " + id + ": " + error.what());
        }
      }
      return std::to_string(count) + " found, and each computes";
    });
  return 0;
}

} // namespace troupe
