#pragma once

#include "model/train/training_core.hpp"

namespace troupe {

/// Trains a registered model that is whole on every worker.
class trainer final : public training_core {
public:
  /// Maps and checks the data, and builds the model from the seed. Throws `input_error`.
  explicit trainer(const trainer_options& options);

  void sync(communicator& world, const sync_plan& plan) override;
  step_result step(communicator& world, const std::stop_token& stop) override;
  std::optional<evaluation> evaluate(communicator& world, const std::stop_token& stop,
                                     const std::function<void()>& alive) override;
  file_bytes export_model() const override;
  file_bytes export_state() const override { return state_file(); }
};

} // namespace troupe
