#pragma once

#include "base/errors.hpp"
#include "model/exchange/balancer.hpp"
#include "model/loop/running_step.hpp"
#include "model/tensors/progress.hpp"
#include "model/tensors/stray_parameters.hpp"

namespace troupe {

/// Runs a user's own step so that it commits whole or not at all: the kept state is copied before
/// it, and it ends in an exchange that no member leaves before all have come. If the loop has
/// declared its update, that follows the exchange, and what only it changes is not copied.
class loop_learner final : public learner, public midway_scoring {
public:
  /// Throws `input_error`.
  explicit loop_learner(loop_plan& plan);

  int64_t total_steps() const override { return total_steps_; }
  std::string identity() const override { return identity_; }
  std::optional<int64_t> held_step() const override;
  void sync(communicator& world, const sync_plan& agreed) override;
  bool has_next_step(communicator& world, const std::stop_token& stop) override;
  step_result step(communicator& world, const std::stop_token& stop) override;
  std::optional<evaluation> evaluate(communicator& world, const std::stop_token& stop,
                                     const std::function<void()>& alive) override;
  void park() override;
  file_bytes export_model() const override;
  holding held() const override { return {.shares = is_large_}; }
  balancer* balancing() override { return plan_.order ? &speeds_ : nullptr; }
  file_part export_part(const state_share& share) const override;
  void import_part(const file_source& file, const state_share& share) override;

  midway_scoring* scoring() override { return plan_.on_evaluate ? this : nullptr; }
  int64_t steps_per_epoch() const override {
    return plan_.order ? plan_.order->steps_per_epoch() : 0;
  }
  std::optional<evaluation> score_midway(communicator& world, const std::stop_token& stop,
                                         const std::function<void()>& alive) override;
  int64_t most_of(communicator& world, int64_t own) const override {
    return most_among(world, plan_.device, own);
  }
  best_score& best() override { return counters_.best; }

  /// Whether its latest generation came to the job's end.
  bool completed() const { return completed_; }

private:
  /// Starts something that `park` may have to undo.
  running_step& open(communicator& world, const std::stop_token& stop, bool copies_all);
  step_tally run_whole_step(running_step& current, const std::stop_token& stop);
  step_tally run_declared_step(running_step& current);
  std::optional<evaluation> run_hook(communicator& world, const std::stop_token& stop,
                                     const std::function<void(troupe::step&)>& hook,
                                     bool evaluates);
  void end_passes(const running_step& current);
  void check_loss(running_step& current);
  void require_parked() const { invariant(!unfinished_, "park follows an unfinished step"); }
  void adopt(const text_map& metadata, const tensor_map& tensors);

  loop_plan& plan_;
  std::string identity_;
  int64_t total_steps_;
  bool is_large_;
  progress counters_;
  bool holds_ = false;
  bool completed_ = false;
  uint64_t steps_together_ = 0; ///< Committed in this generation, and not skipped.
  int steps_alike_ = 0;         ///< In which all members have had the same loss.
  stray_parameters strays_;
  step_exchange exchange_;
  balancer speeds_;
  std::optional<running_step> unfinished_;
};

} // namespace troupe
