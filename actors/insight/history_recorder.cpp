#include "actors/insight/history_recorder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe {
namespace {

/// A job has stalled when it has not moved for this long, and for this many of its usual steps.
constexpr double shortest_stall_seconds = 3;
constexpr double steps_in_a_stall = 5;
constexpr double first_stall_seconds = 10;          ///< While the usual step is not known.
constexpr double shortest_costly_stall_seconds = 1; ///< To count in a change's cost.

constexpr size_t longest_cause = 1000;

} // namespace

void history_recorder::adopted() {
  has_trained_ = true;
  useful_in_generation_.reset();
}

void history_recorder::advance(double seconds, double awake_seconds) {
  if (!has_trained_)
    return;
  elapsed_ += seconds;
  still_ += awake_seconds;
}

std::chrono::duration<double> history_recorder::stall() const {
  return std::chrono::duration<double>(stalled_seconds(shortest_costly_stall_seconds));
}

void history_recorder::formed(const std::string& cause, int64_t step) {
  useful_in_generation_ = 0;
  step_ = step;
  if (cause_.size() < longest_cause && cause_.find(cause) == std::string::npos)
    cause_ += (cause_.empty() ? "" : "; ") + cause;
}

void history_recorder::resumed(std::optional<membership_change> change) {
  has_trained_ = true;
  still_ = 0;
  const auto cause = std::exchange(cause_, {});
  const auto lost_steps = std::exchange(lost_steps_, 0);
  if (!change)
    return;
  change->cause = cause;
  if (lost_steps > 0)
    change->cause +=
        fmt::format("; {} {} lost", lost_steps, lost_steps == 1 ? "step was" : "steps were");
  ++history_.regroups;
  if (history_.changes.size() == most_changes)
    history_.changes.erase(history_.changes.begin());
  history_.changes.push_back(std::move(*change));
}

void history_recorder::moved(const job_progress& now, double useful_seconds) {
  still_ = 0;
  if (now.step <= step_)
    return;
  if (useful_in_generation_) {
    useful_ += std::max(useful_seconds - *useful_in_generation_, 0.0);
    useful_steps_ += now.step - step_;
  }
  useful_in_generation_ = std::max(useful_seconds, useful_in_generation_.value_or(0));
  step_ = now.step;
  steps_per_second_ = now.steps_per_second.value();
  add_loss(now.step, now.loss.value());
}

void history_recorder::fell_back(int64_t step) {
  const auto lost = std::max<int64_t>(step_ - step, 0);
  lost_steps_ += lost;
  if (const auto counted = std::min(lost, useful_steps_); counted > 0) {
    useful_ -= useful_ * static_cast<double>(counted) / static_cast<double>(useful_steps_);
    useful_steps_ -= counted;
  }
  step_ = step;
  std::erase_if(history_.losses, [&](const loss_point& point) { return point.step > step; });
  last_terms_ = 1;
}

void history_recorder::reported(const std::vector<scalar>& scalars) {
  auto& kept = history_.scalars;
  for (const auto& each : scalars) {
    const auto place = std::ranges::lower_bound(kept, each.name, {}, &scalar::name);
    if (place != kept.end() && place->name == each.name)
      place->value = each.value;
    else if (kept.size() < most_scalars)
      kept.insert(place, each);
  }
}

void history_recorder::add_loss(int64_t step, double loss) {
  if (!std::isfinite(loss))
    return;
  auto& points = history_.losses;
  if (!points.empty() && points.back().step / stride_ == step / stride_) {
    const double mean = points.back().loss.value();
    points.back() = {step, real::of(mean + (loss - mean) / static_cast<double>(++last_terms_))};
    return;
  }
  while (points.size() >= most_loss_points) {
    stride_ *= 2;
    std::vector<loss_point> fewer;
    for (const auto& point : points)
      if (fewer.empty() || fewer.back().step / stride_ != point.step / stride_)
        fewer.push_back(point);
      else
        fewer.back() = {point.step,
                        real::of(fewer.back().loss.value() / 2 + point.loss.value() / 2)};
    points = std::move(fewer);
  }
  points.push_back({step, real::of(loss)});
  last_terms_ = 1;
}

job_history history_recorder::history() const {
  auto result = history_;
  result.elapsed_seconds = real::of(elapsed_);
  result.useful_seconds = real::of(std::min(useful_, elapsed_));
  result.stalled_seconds = real::of(stalled_seconds(shortest_stall_seconds));
  return result;
}

double history_recorder::stalled_seconds(double shortest) const {
  const double patience = steps_per_second_ > 0
                              ? std::max(shortest, steps_in_a_stall / steps_per_second_)
                              : first_stall_seconds;
  return still_ >= patience ? still_ : 0;
}

} // namespace troupe
