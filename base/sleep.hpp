#pragma once

#include <chrono>
#include <condition_variable>
#include <stop_token>

namespace troupe {

/// Returns whether all of `time` has passed without a stop.
inline bool sleep_unless_stopped(const std::stop_token& stop,
                                 std::chrono::nanoseconds time = std::chrono::years(100)) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

} // namespace troupe
