#include "base/host_probe.hpp"
#include "base/memory.hpp"
#include "tests/support/temp_dir.hpp"

#include <boost/test/unit_test.hpp>
#include <dlfcn.h>

using namespace troupe;

namespace {

std::string indices(const std::vector<gpu_device>& gpus) {
  std::string text;
  for (const auto& gpu : gpus)
    text += std::to_string(gpu.index) + " ";
  return text;
}

} // namespace

BOOST_AUTO_TEST_CASE(cuda_visible_devices_is_read_as_cuda_reads_it) {
  const std::vector<gpu_device> all = {{0, "GPU-aa11"}, {1, "GPU-bb22"}, {10, "GPU-bb33"}};
  const auto visible = [&](const char* list) { return indices(visible_gpus(all, list)); };
  BOOST_TEST(visible("") == "");
  BOOST_TEST(visible("-1") == "");
  BOOST_TEST(visible("10,0") == "10 0 ");
  BOOST_TEST(visible(" 1 , 0,") == "1 0 ");
  BOOST_TEST(visible("0,7,1") == "0 ");
  BOOST_TEST(visible("0,1x,10") == "0 ");
  BOOST_TEST(visible("0,,1") == "0 ");
  BOOST_TEST(visible("1,1,0") == "1 ");
  BOOST_TEST(visible("GPU-bb3,GPU-a") == "10 0 ");
  BOOST_TEST(visible("GPU-bb") == ""); // Two begin like that.
  BOOST_TEST(visible_gpus(all, "MIG-12ab").at(0).id == "MIG-12ab");
  BOOST_TEST(visible_gpus({}, "MIG-12ab").empty());
}

BOOST_AUTO_TEST_CASE(gpus_come_from_nvml_and_a_broken_driver_is_explained) {
  BOOST_REQUIRE(::dlopen(FAKE_NVML, RTLD_NOW) != nullptr);
  ::unsetenv("CUDA_VISIBLE_DEVICES");
  BOOST_TEST(indices(probe_gpus().devices) == "0 1 2 ");
  BOOST_TEST(probe_gpus().problem == "");

  ::setenv("CUDA_VISIBLE_DEVICES", "2,0", 1);
  BOOST_TEST(indices(probe_gpus().devices) == "2 0 ");
  BOOST_TEST(probe_gpus().devices.at(0).id == "GPU-bb33");

  ::setenv("FAKE_NVML_INIT", "18", 1);
  BOOST_TEST(probe_gpus().devices.empty());
  BOOST_TEST(probe_gpus().problem.find("version mismatch") != std::string::npos);

  ::setenv("CUDA_VISIBLE_DEVICES", "", 1);
  BOOST_TEST(probe_gpus().problem == "");
}

BOOST_AUTO_TEST_CASE(the_cgroup_with_the_least_memory_left_counts_and_cached_files_are_free) {
  const testing::temp_dir root;
  root.write("a/b/memory.max", "max\n");
  root.write("a/b/memory.current", "10\n");
  BOOST_TEST(cgroup_memory_left("0::/a/b\n", root.path()) == INT64_MAX);
  root.write("a/memory.max", "1000\n");
  root.write("a/memory.current", "900\n");
  root.write("a/memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n");
  BOOST_TEST(cgroup_memory_left("0::/a/b\n", root.path()) == 400);

  root.write("memory/x/memory.limit_in_bytes", "500\n");
  root.write("memory/x/memory.usage_in_bytes", "450\n");
  root.write("memory/x/memory.stat", "inactive_file 1\ntotal_inactive_file 20\n");
  BOOST_TEST(cgroup_memory_left("4:memory:/x/y\n", root.path()) == 70);
}

BOOST_AUTO_TEST_CASE(the_tightest_cgroup_quota_counts) {
  const testing::temp_dir root;
  root.write("a/b/cpu.max", "max 100000\n");
  BOOST_TEST(!cgroup_cpu_quota("0::/a/b\n", root.path()));
  root.write("a/cpu.max", "250000 100000\n");
  root.write("cpu.max", "800000 100000\n");
  BOOST_TEST(cgroup_cpu_quota("0::/a/b\n", root.path()).value_or(0) == 3);

  root.write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  root.write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  BOOST_TEST(cgroup_cpu_quota("5:cpuset:/x\n4:cpu,cpuacct:/x/y\n", root.path()).value_or(0) == 1);
  BOOST_TEST(probe_cpus() >= 1);
}
