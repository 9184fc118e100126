#pragma once

#include <string>
#include <vector>

namespace troupe {

/// A GPU of this host.
struct gpu_device {
  int index = 0;  ///< As `nvidia-smi` numbers it.
  std::string id; ///< What names it in `CUDA_VISIBLE_DEVICES`: its UUID, where that is known.
};

struct gpu_probe {
  std::vector<gpu_device> devices; ///< Those that `CUDA_VISIBLE_DEVICES` leaves visible.
  std::string problem;             ///< Why GPUs that are there cannot be used, and how to mend it.
};

/// The cores that this process may use, by its affinity and its cgroup's quota.
int probe_cpus();

/// Asks NVML, which makes no CUDA context.
gpu_probe probe_gpus();

std::string host_name();

} // namespace troupe
