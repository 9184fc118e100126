#pragma once

#include "model/exchange/balance.hpp"
#include "model/loop/loop_plan.hpp"
#include "model/loop/step_exchange.hpp"
#include "model/tensors/evaluation_mode.hpp"
#include "model/tensors/timed_collectives.hpp"

namespace troupe {

/// What a loop's body and hooks are given.
class running_step final : public timed_collectives<step> {
public:
  struct place {
    int64_t number = 0;
    int64_t total_steps = 0;
    std::stop_token stop;
    const shares* dealt = nullptr;
  };

  running_step(const loop_plan& plan, step_exchange& exchange, communicator& world, place where);

  int64_t number() const override { return place_.number; }
  std::stop_token stop() const override { return place_.stop; }
  at::Tensor samples() const override;
  batch load() override;
  double learning_rate() const override;
  void count_samples(int64_t count) override;
  void average_gradients() override { average(plan_.state.trainable()); }
  void average_gradients(const torch::optim::Optimizer& optimizer) override;
  void report_score(double loss, std::optional<double> accuracy) override {
    score_ = {loss, accuracy};
  }

  /// Agrees with the other members on the step's outcome.
  step_tally close(const at::Tensor& loss);

  /// For a loop that has declared its update: calls `forward`, checks that it has kept to its part,
  /// and averages the gradients of its loss.
  step_tally forward_and_backward();

  /// Calls that loop's `update`, in which no collective is allowed.
  void update();

  /// This member's loss, once the step has one.
  const at::Tensor& own_loss() const { return loss_; }

  /// Whether the user's code has called a collective of its own.
  bool has_exchanged() const { return has_exchanged_; }

  /// This member's part of the global batch of a step, in a loop that has samples.
  index_range share(int64_t number) const;

  /// How far the shares of such a loop may follow the members' speeds.
  unit_limits share_limits() const;

  /// Puts the wrapped modules in evaluation mode, for as long as this lives.
  void evaluate_modules();

  /// What rank 0 has reported, on every member.
  std::optional<evaluation> share_score();

private:
  enum class phase { any, forward, update };

  detail::tensor_list run(const detail::collective_call& call) override;
  void require_same_rates(int64_t own, const step_tally& all) const;
  void average(const std::vector<at::Tensor>& parameters);

  const loop_plan& plan_;
  step_exchange& exchange_;
  communicator& world_;
  place place_;
  phase phase_ = phase::any;
  step_tally tally_{.weight = 1};
  std::optional<evaluation> score_;
  at::Tensor loss_;
  bool needs_pairs_;
  bool has_averaged_ = false;
  bool counted_late_ = false;
  bool has_exchanged_ = false;
  std::list<evaluation_mode> modes_;
};

} // namespace troupe
