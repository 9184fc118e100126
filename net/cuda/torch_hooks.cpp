#include "net/cuda/torch_gpu.hpp"

#include <ATen/Context.h>

namespace troupe::torch_gpu {

bool is_loaded() {
  return at::globalContext().getAcceleratorHooksInterface(type()).isBuilt();
}

bool has_context(int device) {
  return at::globalContext().getAcceleratorHooksInterface(type()).hasPrimaryContext(
      static_cast<c10::DeviceIndex>(device));
}

} // namespace troupe::torch_gpu
