#pragma once

#include "model/parallel/split_state.hpp"
#include "model/tensors/timed_collectives.hpp"
#include "model/train/training_core.hpp"

namespace troupe {

/// Trains one part of a model: its shards under `job.tensor-parallel`, or one of `job.towers`.
/// It holds the whole model, on the CPU, until its first `sync` tells it which part.
///
/// No other part can make up for a step that one has missed. So a step commits in two phases: each
/// member first gets all that it needs to apply the step, and applies it only once it has heard
/// that all members have. One that is interrupted in between applies it in the next `sync`.
class split_trainer final : public training_core {
public:
  explicit split_trainer(const trainer_options& options);

  void sync(communicator& world, const sync_plan& plan) override;
  step_result step(communicator& world, const std::stop_token& stop) override;
  std::optional<evaluation> evaluate(communicator& world, const std::stop_token& stop,
                                     const std::function<void()>& alive) override;
  void park() override;
  void collect(communicator& world) override;
  file_bytes export_model() const override;
  file_part export_part(const state_share& share) const override;

private:
  /// A step in its first phase.
  struct prepared_step {
    reduced_step reduced;
    at::Tensor buffers; ///< As the step leaves them, once `park` has put the old ones back.
  };

  bool has_towers() const { return !towers_.empty(); }
  void share_whole_state(communicator& world, int source);
  void keep_part();
  void connect_branches(communicator& world);
  void catch_up(const sync_plan& plan);
  double agree_on_norm(const reduced_step& reduced);
  step_result commit_prepared();

  int64_t bucket_bytes_;
  std::vector<tower> towers_; ///< By part.
  std::vector<planned_layer> layers_;
  tensor_cuts cuts_;
  int parts_;
  mesh_seat seat_;

  communicator* data_group_ = nullptr;
  communicator* model_group_ = nullptr; ///< None for a replica beyond the complete model groups.
  std::optional<timed_collectives<>> all_peers_;
  std::optional<timed_collectives<>> model_peers_;

  std::optional<prepared_step> prepared_;
  double last_norm_ = 0;            ///< Of the latest step's gradient, over all parts.
  std::optional<tensor_map> whole_; ///< On rank 0, from `collect` until the state changes.
};

} // namespace troupe
