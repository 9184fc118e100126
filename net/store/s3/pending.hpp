#pragma once

#include "base/errors.hpp"

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <stop_token>

namespace troupe::s3 {

/// A failure that trying again may mend.
class passing_failure : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// What a caller shares with the callbacks of AWS's libraries, which may come after it has left.
struct pending {
  using clock = std::chrono::steady_clock;

  std::mutex mutex;
  std::condition_variable_any changed;
  clock::time_point last_progress = clock::now();
  bool done = false;

  /// Call it with the mutex held.
  void finish() {
    done = true;
    changed.notify_all();
  }

  /// Returns false after `silence` without progress. Throws `interrupted`.
  bool wait(std::chrono::milliseconds silence, const std::stop_token& stop) {
    std::unique_lock lock(mutex);
    while (!done && clock::now() < last_progress + silence) {
      changed.wait_until(lock, stop, last_progress + silence, [&] { return done; });
      if (stop.stop_requested())
        throw interrupted();
    }
    return done;
  }
};

/// A share of `state` as a callback's argument. The last callback must `take_back` it.
template <class State>
void* lend(const std::shared_ptr<State>& state) {
  return new std::shared_ptr<State>(state);
}

template <class State>
std::shared_ptr<State> take_back(void* lent) {
  const std::unique_ptr<std::shared_ptr<State>> share(static_cast<std::shared_ptr<State>*>(lent));
  return *share;
}

} // namespace troupe::s3
