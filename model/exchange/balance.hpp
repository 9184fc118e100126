#pragma once

#include "model/exchange/shares.hpp"

namespace troupe {

/// How many units a batch has, and how many of them one member may be dealt.
struct unit_limits {
  int64_t units = 0;
  int64_t least = 0;
  int64_t most = INT32_MAX; ///< 0 if none may move.
};

/// What one member has measured over a **window** of steps. Seconds are those of its own work.
struct member_timing {
  double units = 0;
  double pass_seconds = 0;  ///< For loading those units, and for forward and backward.
  double other_seconds = 0; ///< For all else, such as the update.
  bool crowded = false;     ///< Whether the job has more threads than cores on its host.
  bool was_slow = false;    ///< Among the members that it had before these.
};

struct timed_window {
  int64_t steps = 0;
  double seconds = 0;
  unit_limits limits;
  std::vector<member_timing> members;
};

struct balance_news {
  enum class kind { uneven, even, burden };

  kind what = kind::even;
  int member = 0;      ///< The slowest.
  double slowdown = 1; ///< Its time for a unit over the fastest member's.
  double share = 0;    ///< Its part of a batch from now on.
};

/// Decides the shares of one set of members from their speeds, so that all end a step together.
/// Pure, so members that are told of the same windows deal alike.
class balance {
public:
  static constexpr double window_seconds = 1;
  static constexpr int64_t least_window_steps = 4;

  std::optional<balance_news> take(const timed_window& window);

  const shares& dealt() const { return dealt_; }
  int64_t next_window_steps() const { return next_window_steps_; }
  bool is_slow(int member) const { return !counts_.empty() && members_.at(member).is_slow; }

private:
  using counts = std::vector<int64_t>;

  struct member_speed {
    double unit_seconds = 0; ///< When it last had any.
    double even_unit_seconds = 0;
    int letdowns = 0; ///< Uneven windows in a row in which a unit took far longer than that.
    double other_seconds = 0;
    bool is_slow = false;
    double slow_for = 0; ///< Seconds in a row, as is the next.
    double burden_for = 0;
  };

  void measure_units(member_speed& each, double unit_seconds) const;
  void measure(const timed_window& window);
  double seconds_for(const counts& dealt, int absent = -1) const;
  counts best_counts(const unit_limits& limits, int absent = -1) const;
  bool is_burden(int member, const counts& best, int64_t units) const;
  void adjust(const counts& best, const counts& even, double step_seconds);

  std::vector<member_speed> members_;
  double fastest_ = 0;
  counts counts_;       ///< Empty while shares are even.
  bool probes_ = false; ///< Whether this window is even only to measure all members alike.
  double unprobed_for_ = 0;
  double even_seconds_ = 0; ///< Of a step, for the first uneven window to be compared with.
  double slow_patience_ = 5;
  double burden_patience_ = 15;
  shares dealt_;
  int64_t next_window_steps_ = least_window_steps;
};

} // namespace troupe
