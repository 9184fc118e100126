#pragma once

#include "base/errors.hpp"
#include "model/feed/fixed_feed.hpp"
#include "model/feed/stream_feed.hpp"
#include "model/tensors/runtime.hpp"
#include "model/tensors/stray_parameters.hpp"
#include "model/tensors/tensor_transfer.hpp"
#include "model/train/batch_cut.hpp"
#include "model/train/pass_replayer.hpp"
#include "model/train/reducer.hpp"
#include "troupe/model.hpp"

#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>

namespace troupe {

/// A forward pass and the labels that it is scored against.
struct scored_pass {
  model_output output;
  at::Tensor targets;
};

/// What ends work early: the fence of its generation, or a stop.
struct work_scope {
  communicator& world;
  std::stop_token stop;

  void throw_if_ended() const;
};

/// A registered model with its data and state, and the work on them that is the same whether or not
/// the model is split.
struct training_core : learner, midway_scoring {
  /// Builds the state on the device, or else on the CPU. Throws `input_error`.
  training_core(const trainer_options& options, bool on_device);

  int64_t total_steps() const override { return length; }
  std::string identity() const override { return description; }
  std::optional<int64_t> held_step() const override;
  bool has_next_step(communicator& world, const std::stop_token& stop) override;
  void park() override;
  void import_part(const file_source& file, const state_share& share) override;

  midway_scoring* scoring() override { return held_out ? this : nullptr; }
  int64_t steps_per_epoch() const override { return fixed ? fixed->steps_per_epoch() : 0; }
  std::optional<evaluation> score_midway(communicator& world, const std::stop_token& stop,
                                         const std::function<void()>& alive) override {
    return evaluate(world, stop, alive);
  }
  int64_t most_of(communicator& world, int64_t own) const override;
  best_score& best() override { return state->counters.best; }

  /// Sets this thread up for the steps of a generation.
  void tune(const sync_plan& plan) const;

  int64_t batch_size() const;

  /// One of `parts` pieces of `whole`, or of fewer if a sample would be left alone.
  index_range piece_of(index_range whole, int64_t index, int64_t parts) const;

  /// Takes the samples at `range` of this step's batch, or of the held-out data, to the device.
  batch load(index_range range, bool training, const work_scope& scope);

  /// The seed for the random numbers of a pass over those samples.
  uint64_t seed_for(index_range range, bool training) const;

  /// Runs the model's code, with random numbers that follow from `seed`.
  void run_user(uint64_t seed, const work_scope& scope, const std::function<void()>& code);

  /// Throws unless a forward pass has given a loss.
  static void require_loss(const model_output& output);

  /// Adds the gradient of one sharer's part of the step. The first that has samples ends with the
  /// buffers that all will take.
  batch_share learn_share(batch_sharer sharer, const work_scope& scope);

  /// Loads that sharer's first samples of the next step, in time that would be spent waiting.
  void load_ahead(batch_sharer sharer, const work_scope& scope);

  /// Applies a step whose exchange is over. It waits for no other member.
  step_result commit(const reduced_step& reduced, const std::vector<at::Tensor>& gradients);

  /// The plain forward pass over held-out samples.
  scored_pass pass_held_out(index_range range, const work_scope& scope);

  struct scoring_plan {
    batch_sharer sharer;
    bool counts = true; ///< False if another member has the same results.
    std::function<scored_pass(index_range)> pass;
    std::function<void()> alive;
  };
  std::optional<evaluation> score(const scoring_plan& how, const work_scope& scope);

  /// Sends `source`'s state to the members that are `behind`, after which all are holders.
  /// If it throws, `park` puts the state back.
  void transfer(communicator& world, int source, bool behind);

  /// Starts something that `park` may have to undo.
  void open();
  void require_parked() const { invariant(!unfinished, "park follows an unfinished step"); }

  /// `whole` has tensors to save in place of those in `state->contents()`.
  file_part state_file(const state_share& share, const tensor_map& whole = {}) const;

  job_settings job;
  std::function<void(const std::string&)> warn;
  at::Device device;
  std::shared_ptr<void> cleanup{nullptr, [this](void*) { release_free_memory(device); }};
  /// The default stream cannot be recorded, and a parameter's autograd node keeps its first stream.
  c10::OptionalStreamGuard recordable_stream;
  std::optional<data_set> files;
  int64_t micro_batch; ///< The most samples in one forward pass.
  model built;
  std::unique_ptr<training_state> state;
  std::unique_ptr<reducer> sums; ///< Made by the owner, once `state` is where it stays.
  std::string description;
  bool needs_pairs;                ///< As in `batch_cut`.
  std::optional<fixed_feed> fixed; ///< The training samples, unless they come from the next.
  std::optional<stream_feed> stream;
  std::optional<fixed_feed> held_out;
  int64_t length = 0;
  bool holds = false;
  bool unfinished = false;

private:
  training_core(const trainer_options& options, at::Device home, const c10::DeviceGuard& held);

  struct early_load {
    int64_t step = 0;
    index_range range;
    tensor_map rows;
    std::exception_ptr failure; ///< Belongs to that step.
  };

  tensor_map fetch(int64_t step, index_range range, bool training, const work_scope& scope);
  batch_cut cut() const;
  std::vector<index_range> passes_in(int64_t step, batch_sharer sharer) const;
  bool replay(const batch& input, index_range range, double weight, const work_scope& scope);
  model_output forward(const batch& input, index_range range, const work_scope& scope);
  void learn(index_range positions, contribution share, bool is_whole_share,
             const work_scope& scope);
  void grade(const scored_pass& pass, int64_t samples, const at::Tensor& score) const;

  std::optional<state_backup> before_transfer_;
  std::optional<early_load> ahead_;
  stray_parameters strays_;
  std::optional<pass_replayer> replayer_;
  std::vector<bool> replayed_slots_;
};

} // namespace troupe
