// For a Python worker, whose torch may be of any version. Python names the streams there.
#include "net/cuda/torch_gpu.hpp"

namespace troupe::torch_gpu {

c10::DeviceType type() {
  return c10::DeviceType{1};
}

bool is_loaded() {
  return true;
}

bool has_context(int /*device*/) {
  return true;
}

cudaStream_t current_stream(int /*device*/) {
  return nullptr;
}

std::unique_ptr<device_graph> make_graph() {
  return nullptr;
}

} // namespace troupe::torch_gpu
