#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>

namespace troupe {

/// What a compute thread is doing. A step consists of the first three. The last two are for
/// those who watch it: its reports have stopped, or have not begun.
enum class activity { data, compute, waiting, saving, resting, unheard, unknown };

/// Its name in `status`.
const char* name_of(activity doing);

/// Says where the time of one thread's steps goes. Any thread may read it.
class step_meter {
public:
  /// Sums over the committed steps since `restart`.
  struct reading {
    int64_t steps = 0;
    double data_seconds = 0;
    double compute_seconds = 0;
    double waiting_seconds = 0;
    activity doing = activity::resting;
    int64_t device_bytes = 0;
  };

  /// Makes this the meter of the calling thread, which it must outlive.
  void attach();

  /// Switches the calling thread's meter, if it has one, and returns what that was doing.
  static activity enter(activity next);

  /// How long the calling thread has spent on data and compute; 0 if it has no meter.
  static double own_seconds();

  /// Notes on the calling thread's meter how much memory is held on a GPU.
  static void note_device_bytes(int64_t bytes);

  void restart();

  /// Ends a step, and returns the seconds that it took.
  double commit();

  reading read() const;

private:
  using clock = std::chrono::steady_clock;

  void book_elapsed();

  mutable std::mutex mutex_;
  reading sums_;
  std::array<double, 5> open_step_{}; ///< Seconds, by activity.
  double own_seconds_ = 0;
  clock::time_point since_ = clock::now();
  std::atomic<int64_t> device_bytes_ = 0;
};

/// Counts the calling thread's time as `doing` while it lives. Of nested ones the innermost counts.
class timed_as {
public:
  explicit timed_as(activity doing) : before_(step_meter::enter(doing)) {}
  timed_as(const timed_as&) = delete;
  timed_as& operator=(const timed_as&) = delete;
  ~timed_as() { step_meter::enter(before_); }

private:
  activity before_;
};

} // namespace troupe
