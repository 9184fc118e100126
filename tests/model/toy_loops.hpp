#pragma once

#include "tests/model/tensor_values.hpp"
#include "troupe/loop.hpp"

namespace troupe::testing {

/// What a test can see and do inside the loop "duel". All of it runs on the workers' threads.
struct duel_probes {
  std::function<void(loop&)> before_run;
  std::function<void(step&)> between_updates;
  /// `own_steps` is kept as the worker's own, and counts the steps that it has committed.
  std::function<void(step&, int64_t own_steps)> regrouped;
  std::function<void()> after_run;
};

duel_probes& duel_probe();

/// Registers "duel": in each step two optimizers update two float64 networks, one after the other.
/// `model.optimizer` names the first of them, and with `model.average = no` the ranks drift.
void register_toy_loops();

/// The weights that "duel" reaches in one process that knows nothing of troupe.
tensor_values plain_duel(const std::string& optimizer, int64_t steps, int64_t batch);

} // namespace troupe::testing
