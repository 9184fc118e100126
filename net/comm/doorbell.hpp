#pragma once

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace troupe {

/// Two cache lines, since processors fetch them in pairs.
inline constexpr size_t shared_line_bytes = 128;

static_assert(std::atomic<uint64_t>::is_always_lock_free);

/// Lets processes wait for a change in shared memory, where it lies itself and starts out zeroed.
///
/// No wake-up is lost: a sleeper counts itself and then looks for the change, its maker writes it
/// and then looks at the count, and all four must be sequentially consistent.
class alignas(shared_line_bytes) doorbell {
public:
  /// Call it after the change.
  void ring() {
    if (sleepers_.load() == 0)
      return;
    ++rings_;
    futex(FUTEX_WAKE, INT_MAX);
  }

  template <class Condition>
  void wait(bool spin, const Condition& holds) {
    if (spin && spin_until(holds))
      return;
    ++sleepers_;
    for (auto rings = rings_.load(); !holds(); rings = rings_.load())
      futex(FUTEX_WAIT, rings);
    --sleepers_;
  }

private:
  // Long enough to cover the usual skew between members, which sleeping and waking would add to.
  static constexpr std::chrono::microseconds spin_limit{300};

  template <class Condition>
  static bool spin_until(const Condition& holds) {
    const auto deadline = std::chrono::steady_clock::now() + spin_limit;
    do {
      for (int i = 0; i < 32; ++i) {
        relax_processor();
        if (holds())
          return true;
      }
    } while (std::chrono::steady_clock::now() < deadline);
    return false;
  }

  static void relax_processor() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  // Not std::atomic::wait, which works within one process only.
  void futex(int operation, uint32_t value) {
    ::syscall(SYS_futex, &rings_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<uint32_t> rings_;
  std::atomic<uint32_t> sleepers_; ///< Left too high by a dead member, it only costs a system call.
};

} // namespace troupe
