#pragma once

#include "model/learner.hpp"

#include <memory>

namespace troupe {

struct training_core;

/// Trains a registered model: it owns the model, the optimizer and the data.
class trainer : public learner {
public:
  /// Maps and checks the data, and builds the model from the seed. Throws `input_error`.
  explicit trainer(const trainer_options& options);
  ~trainer() override;

  int64_t total_steps() const override;
  std::string identity() const override;
  std::optional<int64_t> held_step() const override;
  void sync(communicator& world, const sync_plan& plan) override;
  bool has_next_step(communicator& world, const std::stop_token& stop) override;
  step_result step(communicator& world, const std::stop_token& stop) override;
  std::optional<evaluation> evaluate(communicator& world, const std::stop_token& stop,
                                     const std::function<void()>& alive) override;
  void park() override;
  file_bytes export_model() const override;
  file_bytes export_state() const override;
  void import_state(std::string_view bytes) override;

protected:
  training_core& core() const { return *core_; }

private:
  std::unique_ptr<training_core> core_;
};

} // namespace troupe
