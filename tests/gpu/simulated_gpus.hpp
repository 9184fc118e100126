#pragma once

#include "net/comm/cuda_loader.hpp"
#include "tests/simulated_gpu/nccl_double.hpp"
#include "tests/support/temp_dir.hpp"

#include <ATen/DeviceAccelerator.h>
#include <boost/test/unit_test.hpp>

namespace troupe::testing {

/// Gives the test's own process the cards "a" to "h". A spoilt one stays so, so tests that spoil
/// one take "f", "g" or "h".
struct simulated_gpus {
  simulated_gpus() {
    ::setenv("CUDA_VISIBLE_DEVICES", "a,b,c,d,e,f,g,h", 1);
    ::setenv("TEST_FAULTS", faults.path().c_str(), 1);
    ::unsetenv("SIMULATED_GPU_BYTES");
    nccl_double::reset();
    load_cuda(TROUPE_SIMULATED_GPU);
  }

  static at::Device card(int index) { return {gpu_type(), static_cast<at::DeviceIndex>(index)}; }

  /// Lets each card have this much more than card 0 has in use.
  static void leave_room_for(size_t bytes) {
    at::accelerator::emptyCache();
    const auto used = at::accelerator::getDeviceStats(0).reserved_bytes[0].current;
    ::setenv("SIMULATED_GPU_BYTES", std::to_string(static_cast<size_t>(used) + bytes).c_str(), 1);
  }

  void order(const std::string& fault) const { faults.write(fault, ""); }
  bool fired(const std::string& fault) const {
    return std::filesystem::exists(faults / (fault + ".fired"));
  }

  temp_dir faults;
};

inline auto says(const std::string& text) {
  return [=](const std::exception& error) {
    const std::string message = error.what();
    BOOST_TEST(message.find(text) != std::string::npos, message << " lacks " << text);
    return true;
  };
}

} // namespace troupe::testing
