#include "base/host_probe.hpp"

#include "base/cgroups.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <dlfcn.h>
#include <fstream>
#include <sched.h>
#include <sstream>
#include <thread>
#include <unistd.h>

namespace troupe {
namespace {

namespace fs = std::filesystem;

/// The quota of one cgroup, in either version's files; none if it says `max` or -1.
std::optional<int> quota_of(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0)
    return std::nullopt;
  return static_cast<int>(std::ceil(quota / period));
}

std::optional<gpu_device> find_gpu(const std::vector<gpu_device>& all, std::string_view entry) {
  int index = -1;
  const auto read = std::from_chars(entry.data(), entry.data() + entry.size(), index);
  if (read.ptr != entry.data() + entry.size())
    index = -1;
  const auto named = [&](const gpu_device& gpu) {
    return gpu.index == index || (entry.starts_with("GPU-") && gpu.id.starts_with(entry));
  };
  if (std::ranges::count_if(all, named) != 1)
    return std::nullopt;
  return *std::ranges::find_if(all, named);
}

/// The few calls of NVML that we need. Its header comes only with the CUDA toolkit.
struct nvml {
  template <class... Args>
  int call(const char* name, Args... args) const {
    constexpr int function_not_found = 13;
    auto* function = reinterpret_cast<int (*)(Args...)>(::dlsym(library, name));
    return function != nullptr ? function(args...) : function_not_found;
  }

  std::string describe(int error) const {
    auto* words = reinterpret_cast<const char* (*)(int)>(::dlsym(library, "nvmlErrorString"));
    return words != nullptr ? words(error) : "error " + std::to_string(error);
  }

  void* library;
};

gpu_probe list_gpus(const nvml& driver) {
  constexpr int no_permission = 4;
  gpu_probe found;
  unsigned count = 0;
  if (const int error = driver.call("nvmlDeviceGetCount_v2", &count))
    found.problem = "NVIDIA's driver cannot count the GPUs (" + driver.describe(error) +
                    "); see what nvidia-smi says";
  for (unsigned i = 0; i < count; ++i) {
    void* device = nullptr;
    std::array<char, 96> uuid{};
    int error = driver.call("nvmlDeviceGetHandleByIndex_v2", i, &device);
    if (error == 0)
      error = driver.call("nvmlDeviceGetUUID", device, uuid.data(), unsigned{uuid.size()});
    if (error == 0)
      found.devices.push_back({static_cast<int>(i), uuid.data()});
    else if (error != no_permission) // A batch system gave that one to someone else.
      found.problem = "GPU " + std::to_string(i) + " cannot be used (" + driver.describe(error) +
                      "); see what nvidia-smi says";
  }
  return found;
}

} // namespace

std::optional<int> cgroup_cpu_quota(const std::string& membership, const fs::path& root) {
  std::optional<int> tightest;
  for (const auto& group : cgroup_folders(membership, root, "cpu"))
    if (const auto quota = quota_of(group))
      tightest = std::min(*quota, tightest.value_or(*quota));
  return tightest;
}

int probe_cpus() {
  std::array<cpu_set_t, 16> allowed{}; // One set holds only 1,024 cores.
  const int cores = ::sched_getaffinity(0, sizeof allowed, allowed.data()) == 0
                        ? CPU_COUNT_S(sizeof allowed, allowed.data())
                        : static_cast<int>(std::thread::hardware_concurrency());
  const auto quota = cgroup_cpu_quota(own_cgroups(), cgroup_root);
  return std::max(1, std::min(cores, quota.value_or(cores)));
}

std::vector<gpu_device> visible_gpus(const std::vector<gpu_device>& all, std::string_view list) {
  std::vector<gpu_device> visible;
  std::istringstream entries{std::string(list)};
  for (std::string entry; std::getline(entries >> std::ws, entry, ',');) {
    entry.erase(entry.find_last_not_of(' ') + 1);
    const auto gpu = entry.starts_with("MIG-") && !all.empty()
                         ? gpu_device{static_cast<int>(visible.size()), entry}
                         : find_gpu(all, entry);
    if (!gpu || std::ranges::any_of(visible, [&](const gpu_device& seen) {
          return seen.index == gpu->index || seen.id == gpu->id;
        }))
      break;
    visible.push_back(*gpu);
  }
  return visible;
}

gpu_probe probe_gpus() {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list != nullptr && *list == '\0')
    return {};
  const bool has_device_file = ::access("/dev/nvidiactl", F_OK) == 0;
  // It is never unloaded, since some drivers leave a thread running in it.
  const nvml driver{::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)};
  if (driver.library == nullptr)
    return {.problem = has_device_file
                           ? "this host has an NVIDIA GPU but no libnvidia-ml.so.1; install the "
                             "driver's libraries, or start the container with --gpus"
                           : ""};
  if (const int error = driver.call("nvmlInit_v2")) {
    // Clusters often install the library on all nodes, also on those that have no GPU.
    constexpr int driver_not_loaded = 9;
    if (error == driver_not_loaded && !has_device_file)
      return {};
    return {.problem = "NVIDIA's driver does not start (" + driver.describe(error) +
                       "); see what nvidia-smi says, and reboot if the driver was just updated"};
  }
  auto found = list_gpus(driver);
  driver.call("nvmlShutdown");
  if (list != nullptr)
    found.devices = visible_gpus(found.devices, list);
  return found;
}

int64_t resident_bytes() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * ::sysconf(_SC_PAGESIZE);
}

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 && name[0] != '\0' ? name.data()
                                                                             : "localhost";
}

} // namespace troupe
