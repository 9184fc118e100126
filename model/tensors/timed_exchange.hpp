#pragma once

#include "base/step_meter.hpp"
#include "net/comm/cuda_loader.hpp"
#include "net/tensor/tensor_buffer.hpp"

#include <ATen/DeviceAccelerator.h>
#include <ATen/record_function.h>
#include <c10/core/Event.h>

namespace troupe {

struct exchange_work {
  std::function<void()> start;     ///< Starts collectives.
  std::function<void()> meanwhile; ///< Needs none of their results.
  /// Only on a GPU: queues what follows the collectives there, so that one wait covers it too.
  std::function<void()> queue_after;
};

/// Does `work`, and ends with `world.wait()`. The time counts as waiting.
inline void timed_exchange(communicator& world, c10::Device device, const exchange_work& work) {
  RECORD_USER_SCOPE("exchange");
  const timed_as peers(activity::waiting);
  work.start();
  if (device.is_cpu()) {
    if (work.meanwhile)
      work.meanwhile();
    return world.wait();
  }
  // A GPU is still at its own work, and the slowest rank must not seem to wait like the others.
  std::optional<timed_as> own_work(std::in_place, activity::compute);
  const auto stream = at::accelerator::getCurrentStream(device.index());
  c10::Event own_work_done(device.type());
  c10::Event all_done(device.type());
  own_work_done.record(stream);
  if (work.meanwhile)
    work.meanwhile();
  world.hold_back(current_stream(device.index()));
  if (work.queue_after)
    work.queue_after();
  all_done.record(stream);
  step_meter::note_device_bytes(
      at::accelerator::getDeviceStats(device.index()).reserved_bytes[0].current);
  world.wait([&] {
    if (own_work && own_work_done.query())
      own_work.reset();
    return all_done.query();
  });
}

} // namespace troupe
