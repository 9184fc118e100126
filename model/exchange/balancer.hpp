#pragma once

#include "model/exchange/balance.hpp"
#include "net/comm/communicator.hpp"

#include <chrono>

namespace troupe {

/// Times one member's steps, and with the other members keeps their `balance`. It reads the calling
/// thread's `step_meter`.
class balancer {
public:
  /// For a new set of members, whose shares start even.
  void restart();

  const shares& dealt() const { return balance_.dealt(); }

  /// Around a step's passes over its `own_units`, and their exchange.
  void begin_passes();
  void end_passes(int64_t own_units, const unit_limits& limits);

  /// All members call it between any two steps. When a window ends they exchange their times,
  /// and `dealt` may change. Returns the news that this member is to tell. Throws as `wait` does.
  std::optional<balance_news> poll(communicator& world);

  /// What `poll` does once it has everyone's times.
  std::optional<balance_news> take(const timed_window& window) { return balance_.take(window); }

private:
  using clock = std::chrono::steady_clock;

  timed_window gather(communicator& world) const;

  balance balance_;
  bool is_slow_ = false;
  double passes_began_ = 0; ///< By the meter, as is the next.
  double window_began_ = 0;
  clock::time_point window_opened_;
  int64_t steps_ = 0;
  unit_limits limits_;
  member_timing own_;
};

} // namespace troupe
