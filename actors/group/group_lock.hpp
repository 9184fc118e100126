#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace troupe::detail {

using instant = std::chrono::steady_clock::time_point;

/// `milliseconds::max()` means never, and must not overflow.
inline instant deadline_after(std::chrono::milliseconds time) {
  using std::chrono::milliseconds;
  return std::chrono::steady_clock::now() +
         std::clamp<milliseconds>(time, milliseconds(0), std::chrono::years(100));
}

inline instant never() {
  return deadline_after(std::chrono::milliseconds::max());
}

/// Holds the one lock over all workers, calls and process groups of a driver. A process group can
/// span groups, and nothing that is done under it blocks.
class group_lock : public std::unique_lock<std::mutex> {
public:
  group_lock() : unique_lock(shared().mutex) {}

  /// Returns whether `holds` came true in time.
  template <class Condition>
  bool wait(instant deadline, Condition holds) {
    return shared().changed.wait_until(*this, deadline, std::move(holds));
  }

  static void notify() { shared().changed.notify_all(); }

private:
  struct state {
    std::mutex mutex;
    std::condition_variable changed;
  };

  static state& shared() {
    // Never destroyed, since a user's static group may outlive it.
    static auto* const one = new state;
    return *one;
  }
};

} // namespace troupe::detail
