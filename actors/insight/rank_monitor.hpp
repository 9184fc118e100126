#pragma once

#include "actors/state/status.hpp"

#include <array>
#include <chrono>

namespace troupe {

/// Keeps what a job's workers say of themselves, and finds the slow and the unheard. Pure.
class rank_monitor {
public:
  /// From now on the worker is expected to report.
  void expect(worker_id worker);
  void take(worker_id worker, const rank_vitals& vitals);
  void forget(worker_id worker) { entries_.erase(worker); }

  /// Lets time pass. Reports are asked for once in `interval`, and come once a second at most.
  void advance(std::chrono::milliseconds time, std::chrono::milliseconds interval);

  /// Compares the ranks that have made steps since the last call, which is about once a second.
  /// Towers differ in their work, so each of `in_towers` is compared with its replicas only.
  void compare(const std::vector<member_status>& in_towers = {});

  /// Gives each of `members` its vitals.
  void describe(std::vector<member_status>& members) const;

private:
  struct entry {
    rank_vitals vitals;
    std::array<int64_t, 3> heard{}; ///< The numbers of its latest reports, the newest first.
    int64_t compared_step = 0;
    int strikes = 0;
    double slowdown = 0;
  };

  static void compare_alike(const std::vector<entry*>& alike);

  std::map<worker_id, entry> entries_;
  int64_t reports_ = 0;
  std::chrono::milliseconds quiet_{}; ///< Since the latest report of any.
  bool all_unheard_ = false;
};

bool is_unheard(const member_status& member);

/// The ranks that keep a stalled job's others waiting, the unheard first. None if all wait, or if
/// all are as busy as each other.
std::vector<const member_status*> ranks_holding_up(const job_status& job);

/// Why a job whose generation is whole makes no step.
std::string stall_reason(const job_status& job);

} // namespace troupe
