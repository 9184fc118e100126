#include "troupe/program.hpp"

#include "actors/calls/call_server.hpp"
#include "actors/program/self_check.hpp"
#include "actors/state/checkup.hpp"
#include "actors/worker/worker_process.hpp"
#include "base/installation.hpp"
#include "model/files/apply_request.hpp"
#include "net/comm/cuda_loader.hpp"

#include <cstdlib>
#include <unistd.h>

namespace troupe {
namespace {

/// The CUDA module that this process may come to need; empty if it will need none.
std::filesystem::path likely_cuda_module() {
  if (const char* cuda_module = std::getenv(checkup_variable))
    return cuda_module;
  if (std::getenv(apply_variable) != nullptr)
    return {};
  if (std::getenv(worker_variable) != nullptr)
    return own_identity().cuda_module;
  // The second file is the driver's under Windows.
  const bool has_gpu = ::access("/dev/nvidiactl", F_OK) == 0 || ::access("/dev/dxg", F_OK) == 0;
  return has_gpu || std::getenv(cuda_module_variable) != nullptr ? cuda_module_file() : "";
}

/// Before `main`, where so little as `torch::manual_seed` would have libtorch do without CUDA.
[[gnu::constructor]] void preload_likely_cuda_module() {
  try {
    if (const auto module = likely_cuda_module(); !module.empty())
      preload_cuda(module);
  } catch (const std::exception&) {
    return; // Whoever needs the module meets this again, and reports it.
  }
}

} // namespace

int run_worker() {
  if (const char* cuda_module = std::getenv(checkup_variable))
    return check_self(cuda_module);
  if (std::getenv(apply_variable) != nullptr)
    return run_apply_request();
  return run_worker_process(serve_calls);
}

void serve_if_worker() {
  if (std::getenv(worker_variable) != nullptr || std::getenv(apply_variable) != nullptr)
    std::exit(run_worker());
}

} // namespace troupe
