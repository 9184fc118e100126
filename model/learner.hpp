#pragma once

#include "config/job_settings.hpp"
#include "model/files/file_part.hpp"
#include "model/files/file_source.hpp"
#include "model/mesh_seat.hpp"
#include "model/state_share.hpp"
#include "net/comm/communicator.hpp"

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

namespace troupe {

class balancer;

struct trainer_options {
  job_settings job;
  /// For each file of `job.data`, a path that opens the result of `decode_data_file`.
  data_settings decoded;
  int full_size = 1;    ///< The job's number of workers at its start, which bounds a micro-batch.
  int device = -1;      ///< The CUDA device's index, or -1 for the CPU.
  std::stop_token stop; ///< Offered to the model's factory.
  /// How much gradient is gathered before its reduction starts, where that can overlap backward.
  /// 0 is for what suits the device.
  int64_t bucket_bytes = 0;
  /// Told when a wait for a stream begins and ends, since that has no deadline.
  std::function<void(bool waiting)> awaiting_data;
  /// Tells the user of a likely mistake.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  std::string out; ///< The job's folder, on the supervisor's node.
};

/// What every member of a new generation is told.
struct sync_plan {
  int source = 0;       ///< The rank whose state counts; if it holds none, its initial state.
  int64_t step = 0;     ///< The source's step.
  bool transfer = true; ///< False when every member holds that step, so nothing is sent.
  int threads = 1;      ///< This member's compute threads.
  mesh_seat mesh;       ///< If the model is split.
  int node = 0;         ///< The number of this member's node, for a sharded optimizer.
  bool leaving = false; ///< Whether it is only there to hand over what it holds.
};

/// A committed step. Every member gets the same one.
struct step_result {
  int64_t step = 0;     ///< Steps done so far.
  double loss = 0;      ///< The mean over the global batch.
  int64_t samples = 0;  ///< The size of the global batch.
  bool skipped = false; ///< The loss or the gradient was not finite, so nothing was applied.
  int64_t skipped_so_far = 0;
  int workers = 0; ///< How many made it, if not all members did.
};

struct evaluation {
  double loss = 0;
  std::optional<double> accuracy; ///< For a classifier.
};

/// The least held-out loss so far. It is part of the state.
struct best_score {
  double loss = std::numeric_limits<double>::infinity();
  int64_t step = 0;
};

/// What a learner offers that can be scored between two steps.
class midway_scoring {
public:
  virtual ~midway_scoring() = default;

  /// 0 if the samples have no epochs.
  virtual int64_t steps_per_epoch() const = 0;

  virtual std::optional<evaluation> score_midway(communicator& world, const std::stop_token& stop,
                                                 const std::function<void()>& alive) = 0;

  /// The largest of all members' numbers.
  virtual int64_t most_of(communicator& world, int64_t own) const = 0;

  virtual best_score& best() = 0;
};

/// One worker's copy of what a job trains: a model in the `trainer`, or a user's own loop.
/// One thread makes all calls.
///
/// The calls that take a communicator throw `interrupted` or `communication_error` when their
/// generation ends; call `park` once that communicator is closed. Anything else fails the job.
class learner {
public:
  virtual ~learner() = default;

  /// `endless_steps` if the length is open.
  virtual int64_t total_steps() const = 0;

  /// The state's layout, the settings and the data, on which members must agree.
  virtual std::string identity() const = 0;

  /// The step that this member holds; none until its first `sync` has finished.
  virtual std::optional<int64_t> held_step() const = 0;

  /// Brings this member level with the source. If it throws, the member is as it was.
  virtual void sync(communicator& world, const sync_plan& plan) = 0;

  /// Whether a step is to follow. It waits for data if it must, and all members get one answer.
  virtual bool has_next_step(communicator& world, const std::stop_token& stop) = 0;

  /// Runs and commits that step. Throws after `job.max-skipped` skipped steps in a row, and
  /// after the last step if all were skipped.
  virtual step_result step(communicator& world, const std::stop_token& stop) = 0;

  /// Scores the held-out data, if there is any. `alive` is called now and then.
  virtual std::optional<evaluation> evaluate(communicator& world, const std::stop_token& stop,
                                             const std::function<void()>& alive) = 0;

  /// Null if there is nothing to score.
  virtual midway_scoring* scoring() { return nullptr; }

  /// Null if its shares of a batch cannot follow the members' speeds.
  virtual balancer* balancing() { return nullptr; }

  /// Drains the device, and undoes whatever an unfinished step has changed.
  virtual void park() = 0;

  /// All members call this before rank 0 exports anything, since they may each hold a part.
  virtual void collect(communicator& /*world*/) {}

  /// The bytes of `model.safetensors`.
  virtual file_bytes export_model() const = 0;

  virtual holding held() const { return {}; }

  /// Its share of a checkpoint that all members of its generation save together.
  virtual state_share share_among(const communicator& world) const {
    return {world.rank(), world.size()};
  }

  /// A share of all that `sync` would send, which is a safetensors file. Only for a holder.
  virtual file_part export_part(const state_share& share) const = 0;
  file_bytes export_state() const { return export_part({}).bytes; }

  /// Makes this member a holder of the step that `export_part` saved. Throws `input_error` if the
  /// file is damaged or belongs to another job, and then the member is as it was. If the source
  /// throws, the member is of no more use.
  virtual void import_part(const file_source& file, const state_share& share) = 0;
  void import_state(const file_source& file) { import_part(file, {}); }
};

/// Builds what `job.model` names and lends it to `use`. A user's loop keeps its state on its own
/// stack, so `use` runs inside it. Throws `input_error`.
void with_learner(const trainer_options& options, const std::function<void(learner&)>& use);

} // namespace troupe
