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

/// Holds the one lock that a process has for all things of a `Topic`, and waits for their changes.
template <class Topic>
class shared_monitor : public std::unique_lock<std::mutex> {
public:
  shared_monitor() : unique_lock(shared().mutex) {}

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
    // Never destroyed, since a user's static objects may outlive it.
    static auto* const one = new state;
    return *one;
  }
};

} // namespace troupe::detail
