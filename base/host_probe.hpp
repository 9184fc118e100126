#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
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

/// The memory that this process has resident; 0 if that cannot be read.
int64_t resident_bytes();

/// Those of `all` that a value of `CUDA_VISIBLE_DEVICES` names, in its order. As in CUDA, the list
/// ends at its first bad entry. A `MIG-` entry is a device whose index is its place in the list.
std::vector<gpu_device> visible_gpus(const std::vector<gpu_device>& all, std::string_view list);

/// The tightest CPU quota, rounded up to whole cores, of a process's cgroups and their parents.
/// `membership` is the text of its `/proc/PID/cgroup`, and `root` is where cgroups are mounted.
std::optional<int> cgroup_cpu_quota(const std::string& membership,
                                    const std::filesystem::path& root);

} // namespace troupe
