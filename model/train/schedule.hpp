#pragma once

#include "config/job_settings.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace troupe {

/// The learning rate of the step that follows `step` finished ones, in a job of `total_steps`.
inline double learning_rate(const optimizer_settings& settings, int64_t step, int64_t total_steps) {
  const auto warmup = settings.warmup_steps;
  if (step < warmup)
    return settings.lr * static_cast<double>(step + 1) / static_cast<double>(warmup);
  if (settings.schedule == schedule_kind::constant)
    return settings.lr;
  const auto length = std::max<int64_t>(total_steps - warmup, 1);
  const auto done = static_cast<double>(std::min(step - warmup, length));
  const auto height = (1 + std::cos(std::numbers::pi * done / static_cast<double>(length))) / 2;
  return settings.min_lr + (settings.lr - settings.min_lr) * height;
}

} // namespace troupe
