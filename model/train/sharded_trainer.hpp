#pragma once

#include "model/train/trainer.hpp"

namespace troupe {

/// The trainer under `job.shard-optimizer`. A member updates only the slices that it holds, and is
/// sent the other weights when it next needs them.
///
/// No other member may be able to make up for a step that the holders of a slice have missed. So a
/// member applies a step only once it has heard that all have its gradient. One that is interrupted
/// in between applies it in the next `sync`.
class sharded_trainer final : public trainer {
public:
  using trainer::trainer;

  void sync(communicator& world, const sync_plan& plan) override;
  bool has_next_step(communicator& world, const std::stop_token& stop) override;
  step_result step(communicator& world, const std::stop_token& stop) override;
  std::optional<evaluation> evaluate(communicator& world, const std::stop_token& stop,
                                     const std::function<void()>& alive) override;
  void collect(communicator& world) override { spread_weights(world); }
  holding held() const override { return {true, true, state->slices()}; }
  state_share share_among(const communicator& world) const override;

private:
  /// What it takes to apply a step after its generation has ended.
  struct prepared_step {
    reduced_step reduced;
    std::vector<at::Tensor> gradients;
    at::Tensor buffers;
  };

  void catch_up(const sync_plan& plan);
  void redeal(communicator& world, bool from_zeros);
  void move_weights(communicator& world);
  void spread_weights(communicator& world);

  std::optional<prepared_step> prepared_;
  std::optional<dealing> dealt_;
  std::vector<slice_move> spreading_; ///< What brings each member the weights of the others.
  bool stale_ = false;                ///< Whether only its own slices have the latest weights.
  buffer scratch_;
};

} // namespace troupe
