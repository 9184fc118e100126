#include "model/exchange/balance.hpp"

#include <cmath>
#include <utility>

namespace troupe {
namespace {

/// A member is slow from this many times the fastest one's time for a unit. Where the job's workers
/// take turns on the cores, the host's scheduler alone explains more.
constexpr double least_slowdown = 1.5;
constexpr double least_crowded_slowdown = 3;
constexpr double relapse = 0.8; ///< It stays slow down to this part of those.

/// The parts of a step that must be saved to leave even shares, to change uneven ones, and to do
/// without a member.
constexpr double least_first_gain = 0.1;
constexpr double least_further_gain = 0.03;
constexpr double least_gain_without = 0.2;

/// One part in so many of the time goes to even windows, which show whether a member has recovered.
constexpr double probe_rarity = 50;

constexpr double most_patience = 600;
constexpr double most_window_steps = 1 << 16;

std::vector<int64_t> even_counts(int64_t units, int64_t members) {
  std::vector<int64_t> counts(members, units / members);
  std::fill_n(counts.begin(), units % members, units / members + 1);
  return counts;
}

double steps_in_window(double step_seconds) {
  return std::clamp<double>(std::ceil(balance::window_seconds / step_seconds),
                            balance::least_window_steps, most_window_steps);
}

} // namespace

/// A pass can cost the same for one unit as for many, as with a slow disk. Once that has shown
/// twice, an even share promises nothing for a small one, unless it has become faster itself.
void balance::measure_units(member_speed& each, double unit_seconds) const {
  if (!counts_.empty() && !probes_) {
    each.letdowns = unit_seconds >= least_slowdown * each.even_unit_seconds ? each.letdowns + 1 : 0;
    each.unit_seconds = unit_seconds;
    return;
  }
  const double before = std::exchange(each.even_unit_seconds, unit_seconds);
  if (!probes_ || unit_seconds <= relapse * before)
    each.letdowns = 0;
  each.unit_seconds = each.letdowns < 2 ? unit_seconds : std::max(unit_seconds, each.unit_seconds);
}

void balance::measure(const timed_window& window) {
  const bool is_first = members_.empty();
  members_.resize(window.members.size());
  const auto steps = static_cast<double>(window.steps);
  double least_other = INFINITY;
  fastest_ = INFINITY;
  for (size_t index = 0; index < members_.size(); ++index) {
    const auto& timing = window.members[index];
    if (timing.units > 0)
      measure_units(members_[index], std::max(timing.pass_seconds / timing.units, 1e-12));
    if (const auto unit_seconds = members_[index].unit_seconds; unit_seconds > 0)
      fastest_ = std::min(fastest_, unit_seconds);
    least_other = std::min(least_other, timing.other_seconds / steps);
  }
  for (size_t index = 0; index < members_.size(); ++index) {
    const auto& timing = window.members[index];
    auto& each = members_[index];
    each.unit_seconds = std::max(each.unit_seconds, fastest_);
    const double slowdown = each.unit_seconds / fastest_;
    // What only a leader does would be done by its successor too.
    each.other_seconds = std::min(timing.other_seconds / steps, least_other * slowdown);
    each.is_slow = slowdown >= (timing.crowded ? least_crowded_slowdown : least_slowdown) *
                                   (counts_.empty() ? 1 : relapse);
    if (is_first && timing.was_slow)
      each.slow_for = slow_patience_;
    each.slow_for = each.is_slow ? each.slow_for + std::min(window.seconds, window_seconds) : 0;
  }
}

double balance::seconds_for(const counts& dealt, int absent) const {
  double longest = 0;
  for (int index = 0; index < std::ssize(members_); ++index)
    if (const auto& each = members_[index]; index != absent)
      longest = std::max(longest, each.other_seconds +
                                      each.unit_seconds * static_cast<double>(dealt[index]));
  return longest;
}

/// Bisects for the shortest step in which the members can learn all the units.
balance::counts balance::best_counts(const unit_limits& limits, int absent) const {
  const auto size = std::ssize(members_);
  const auto [units, least, most] = limits;
  if (least * size >= units || most * size <= units)
    return even_counts(units, size);
  const auto done_in = [&](double seconds) {
    counts done(size);
    for (int index = 0; index < size; ++index)
      if (const auto& each = members_[index]; index != absent)
        done[index] = static_cast<int64_t>(
            std::clamp((seconds - each.other_seconds) / each.unit_seconds,
                       static_cast<double>(limits.least), static_cast<double>(limits.most)));
    return done;
  };
  const auto missing = [&](const counts& done) {
    return limits.units - std::reduce(done.begin(), done.end());
  };
  double too_short = 0;
  double enough = seconds_for(counts(size, units + 1));
  for (int round = 0; round < 48; ++round) {
    const double middle = (too_short + enough) / 2;
    (missing(done_in(middle)) > 0 ? too_short : enough) = middle;
  }
  auto best = done_in(too_short);
  const auto able = done_in(enough);
  auto left = missing(best);
  for (int index = 0; index < size; ++index) {
    const auto more = std::min(able[index] - best[index], left);
    best[index] += more;
    left -= more;
  }
  return best;
}

bool balance::is_burden(int member, const counts& best, int64_t units) const {
  if (members_.size() <= 2 || !members_[member].is_slow)
    return false;
  if (!counts_.empty() && counts_[member] == 0)
    return true;
  return seconds_for(best_counts({units}, member), member) <=
         (1 - least_gain_without) * seconds_for(best);
}

void balance::adjust(const counts& best, const counts& even, double step_seconds) {
  const double before = std::exchange(even_seconds_, 0);
  const bool is_stale =
      std::reduce(counts_.begin(), counts_.end()) != std::reduce(best.begin(), best.end());
  const auto is_steady = [this](const member_speed& each) {
    return each.slow_for >= slow_patience_;
  };
  if (counts_.empty()) {
    if (std::ranges::any_of(members_, is_steady) &&
        seconds_for(even) - seconds_for(best) >= least_first_gain * step_seconds) {
      counts_ = best;
      even_seconds_ = seconds_for(even);
    }
  } else if (before > 0 && seconds_for(counts_) > (1 + least_first_gain) * before) {
    // Where a pass costs the same for any number of samples, one more on a fast member is a loss.
    counts_.clear();
    slow_patience_ = std::min(2 * slow_patience_, most_patience);
    for (auto& each : members_)
      each.slow_for = 0;
  } else if (best == even || std::ranges::none_of(members_, &member_speed::is_slow)) {
    counts_.clear();
  } else if (is_stale ||
             seconds_for(counts_) - seconds_for(best) >= least_further_gain * step_seconds) {
    counts_ = best;
  }
}

std::optional<balance_news> balance::take(const timed_window& window) {
  measure(window);
  const auto& limits = window.limits;
  const auto even = even_counts(limits.units, std::ssize(members_));
  const bool was_even = counts_.empty();
  const double step_seconds = window.seconds / static_cast<double>(window.steps);
  next_window_steps_ = static_cast<int64_t>(steps_in_window(step_seconds));
  const auto slowest = static_cast<int>(
      std::ranges::max_element(members_, {}, &member_speed::unit_seconds) - members_.begin());
  auto& laggard = members_[slowest];
  const double burden_before = laggard.burden_for;
  for (auto& each : members_)
    each.burden_for = 0;
  if (was_even && std::ranges::none_of(members_, &member_speed::is_slow))
    return std::nullopt;

  const double shared_seconds =
      std::max(step_seconds - seconds_for(was_even || probes_ ? even : counts_), 0.0);
  const auto best = best_counts(limits);
  adjust(best, even, step_seconds);
  if (is_burden(slowest, best, limits.units))
    laggard.burden_for = burden_before + std::min(window.seconds, window_seconds);
  // One that has had no units is measured again before it is given up.
  const bool is_overdue = laggard.burden_for >= burden_patience_;
  const bool is_proven = is_overdue && window.members[slowest].units > 0;

  double even_step = 0;
  for (size_t index = 0; index < members_.size(); ++index)
    even_step = std::max(even_step,
                         shared_seconds + members_[index].other_seconds +
                             members_[index].even_unit_seconds * static_cast<double>(even[index]));
  unprobed_for_ = was_even || probes_ ? 0 : unprobed_for_ + window.seconds;
  probes_ =
      !counts_.empty() && ((is_overdue && !is_proven) ||
                           unprobed_for_ >= probe_rarity * even_step * steps_in_window(even_step));
  const auto& next = counts_.empty() || probes_ ? even : counts_;
  dealt_ = &next == &even ? shares() : shares(counts_, limits.least == 0);
  next_window_steps_ = static_cast<int64_t>(
      steps_in_window(&next == &even ? even_step : shared_seconds + seconds_for(next)));

  using kind = balance_news::kind;
  if (is_proven) { // The job may decline.
    laggard.burden_for = 0;
    burden_patience_ = std::min(4 * burden_patience_, most_patience);
  } else if (was_even == counts_.empty()) {
    return std::nullopt;
  }
  return balance_news{is_proven  ? kind::burden
                      : was_even ? kind::uneven
                                 : kind::even,
                      slowest, laggard.unit_seconds / fastest_,
                      static_cast<double>(next[slowest]) / static_cast<double>(limits.units)};
}

} // namespace troupe
