#pragma once

#include "net/comm/communicator.hpp"
#include "net/step_meter.hpp"

#include <ATen/DeviceAccelerator.h>

namespace troupe {

/// Calls `start`, which starts collectives, and then `world.wait()`. Both count as waiting.
template <class Start>
void timed_exchange(communicator& world, c10::Device device, const Start& start) {
  const timed_as peers(activity::waiting);
  start();
  if (!device.is_cpu()) {
    // A GPU is still at its own work, and the slowest rank must not seem to wait like the others.
    const timed_as own_work(activity::compute);
    at::accelerator::getCurrentStream(device.index()).synchronize();
    step_meter::note_device_bytes(
        at::accelerator::getDeviceStats(device.index()).reserved_bytes[0].current);
  }
  world.wait();
}

} // namespace troupe
