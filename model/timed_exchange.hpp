#pragma once

#include "net/comm/communicator.hpp"
#include "net/step_meter.hpp"

#include <ATen/DeviceAccelerator.h>
#include <ATen/record_function.h>
#include <c10/core/Event.h>

namespace troupe {

/// Calls `start`, which starts collectives, and ends with `world.wait()`. Both count as waiting.
/// `meanwhile` runs between them. What it queues on a GPU follows the collectives there, so the
/// device need not stand idle until the host has seen them end.
template <class Start, class Meanwhile>
void timed_exchange(communicator& world, c10::Device device, const Start& start,
                    const Meanwhile& meanwhile) {
  RECORD_USER_SCOPE("exchange");
  const timed_as peers(activity::waiting);
  start();
  if (device.is_cpu()) {
    meanwhile();
  } else {
    // A GPU is still at its own work, and the slowest rank must not seem to wait like the others.
    const timed_as own_work(activity::compute);
    c10::Event own_work_done(device.type());
    own_work_done.record(at::accelerator::getCurrentStream(device.index()));
    world.hold_back_device();
    meanwhile();
    own_work_done.synchronize();
    step_meter::note_device_bytes(
        at::accelerator::getDeviceStats(device.index()).reserved_bytes[0].current);
  }
  world.wait();
}

template <class Start>
void timed_exchange(communicator& world, c10::Device device, const Start& start) {
  timed_exchange(world, device, start, [] {});
}

} // namespace troupe
