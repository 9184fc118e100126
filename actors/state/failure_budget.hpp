#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace troupe {

/// Tells a job that is unlucky from one that can never work.
///
/// Deaths count in rounds: losing eight workers with their node is one try, and losing their
/// replacements before a step is gained is the second.
class failure_budget {
public:
  /// What a worker carries from the moment it joins.
  struct ticket {
    int64_t best_step = 0;
    int tries = 0;
  };

  ticket issue() const { return {best_step_, tries_}; }

  /// Only a step beyond all earlier ones is a gain: a job can fall back and crash there again.
  void reached(int64_t step) {
    if (step > best_step_) {
      best_step_ = step;
      tries_ = 0;
    }
  }

  /// Counts a death, and returns the tries so far.
  int died(const ticket& held) {
    tries_ = std::max(tries_, (held.best_step == best_step_ ? held.tries : 0) + 1);
    return tries_;
  }

  /// Counts a newcomer that was lost before it trained, and returns how long to wait for the next.
  /// Without that wait, a broken node would start workers in a tight loop beside a healthy job.
  std::chrono::milliseconds newcomer_lost() {
    constexpr int free_losses = 2;
    constexpr int most_doublings = 7;
    if (++newcomers_lost_ <= free_losses)
      return {};
    return std::chrono::milliseconds(250) *
           (1 << std::min(newcomers_lost_ - free_losses - 1, most_doublings));
  }

  void newcomer_trained() { newcomers_lost_ = 0; }

private:
  int64_t best_step_ = 0;
  int tries_ = 0;
  int newcomers_lost_ = 0;
};

} // namespace troupe
