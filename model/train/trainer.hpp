#pragma once

#include "model/exchange/balancer.hpp"
#include "model/train/training_core.hpp"

namespace troupe {

/// Trains a registered model that is whole on every worker.
class trainer : public training_core {
public:
  /// Maps and checks the data, and builds the model from the seed. Throws `input_error`.
  explicit trainer(const trainer_options& options);

  void sync(communicator& world, const sync_plan& plan) override;
  step_result step(communicator& world, const std::stop_token& stop) override;
  std::optional<evaluation> evaluate(communicator& world, const std::stop_token& stop,
                                     const std::function<void()>& alive) override;
  file_bytes export_model() const override;
  holding held() const override;
  balancer* balancing() override { return stream ? nullptr : &speeds_; }
  file_part export_part(const state_share& share) const override { return state_file(share); }

protected:
  /// The part of `sync` that gives all members the source's state, and even shares.
  void bring_level(communicator& world, const sync_plan& plan);

  /// Opens a step, and runs it until the gradient of the global batch is known.
  const reduced_step& find_gradient(communicator& world, const std::stop_token& stop);

private:
  balancer speeds_;
};

} // namespace troupe
