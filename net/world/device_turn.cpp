#include "net/world/device_turn.hpp"

#include "base/shared_monitor.hpp"
#include "troupe/errors.hpp"

namespace troupe {
namespace {

using turn_lock = detail::shared_monitor<device_turn>;

const device_turn* turn_holder = nullptr;

} // namespace

void device_turn::take(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [] {
    const turn_lock lock;
    turn_lock::notify();
  });
  turn_lock lock;
  lock.wait(detail::never(), [&] { return turn_holder == nullptr || stop.stop_requested(); });
  if (stop.stop_requested())
    throw interrupted();
  turn_holder = this;
}

void device_turn::give_back() {
  const turn_lock lock;
  if (!for_good_)
    turn_holder = nullptr;
  turn_lock::notify();
}

void device_turn::take_for_good() {
  turn_lock lock;
  lock.wait(detail::never(), [this] { return turn_holder == nullptr || turn_holder == this; });
  turn_holder = this;
  for_good_ = true;
}

void device_turn::give_back_for_good() {
  const turn_lock lock;
  turn_holder = nullptr;
  turn_lock::notify();
}

} // namespace troupe
