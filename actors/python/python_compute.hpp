#pragma once

#include "actors/python/python_peers.hpp"
#include "actors/worker/worker_host.hpp"
#include "model/exchange/balancer.hpp"

#include <condition_variable>
#include <csignal>

namespace troupe {

/// The job has no more use for this worker.
class worker_released : public std::exception {};

/// What `python_compute` asks of the script's side while it regroups.
struct python_hooks {
  /// Calls its argument, which closes the generation and so zeroes all shared memory.
  std::function<void(const std::function<void()>& close)> closing;
  std::function<void(const file_source& checkpoint, const state_share& share)> load;
  /// Exports a share of a checkpoint; or returns false if the script must first get to its next
  /// step.
  std::function<bool(const state_share& share)> save;
  std::function<holding()> held;
  /// What the holders of a sharded optimizer do together before they admit others, or part.
  std::function<void()> settle_slices;
};

/// The worker of a Python job. Unlike `compute_thread` it is called by the user's code, on the
/// thread that runs the script: that finds its generation ended, calls `regroup`, and goes on.
///
/// Calls that exchange anything throw `interrupted` when the generation has ended.
class python_compute final : public compute {
public:
  /// Sent to the script's thread when the job waits for it to call `regroup`.
  static int hurry_signal() { return SIGRTMIN + 7; }

  /// Starts the actor. Throws `input_error`.
  python_compute();

  const worker_identity& identity() const { return identity_; }

  /// Waits for the job.
  std::pair<trainer_options, python_program> await_job();
  void set_hooks(python_hooks hooks) { hooks_ = std::move(hooks); }

  /// Waits for a briefing, which is empty if nobody holds the state.
  std::string await_briefing(const std::string& identity);

  /// Parks, does what the job orders, and returns in a new generation, or alone if only that can
  /// save the state. Returns whether the operation that was interrupted has turned out committed.
  bool regroup(join_point waits_at = join_point::none, int64_t place = 0);

  /// For one that lacks the state: waits until it is given that, and returns its metadata. It
  /// returns nothing if it has loaded a checkpoint instead, or its own state is to start the job.
  std::optional<text_map> join(join_point at, const state_receiver& receiver);

  /// Whether `pass` has anything to do.
  bool has_business() const {
    return !current_ || is_fenced() || !holding_is_told_ || !peers_->agreed().joiners.empty();
  }

  /// For a holder at such a point: does all that is due there. `state` is asked for if others join.
  void pass(join_point at, int64_t place, const std::function<named_state()>& state);

  /// Ends an operation once this member has its result. If any member gets past this, all have it.
  void commit();

  /// Runs `work` on the holders' communicator, unless there is only one.
  void with_holders(const std::function<void(communicator&)>& work);

  /// That of the present holders.
  balancer& speeds();
  /// All holders call it in each inner loop's operation, once they have their gradients.
  void end_passes(int64_t own_units, int64_t all_units);

  /// The step that a checkpoint of this worker would have; `no_step` if none can be made any more.
  void hold(int64_t step) { held_ = step; }
  /// Tells the job of the slices that it holds now.
  void note_slices();
  void note_step(const step_result& result, int64_t total_steps);
  void export_file(file_kind kind, int64_t step, file_part part);
  void export_failed(int64_t step, const std::string& why);

  /// The leader has reached the script's end. The model may be exported after this.
  void finish(int64_t steps);

  /// The script's end is still to be run by a leader, for which all workers are replaced.
  void make_way();

  /// Tells of an exception, and lets the job save what this worker holds. It ends by throwing.
  [[noreturn]] void fail(const std::string& failure, failure_kind kind);

  /// After `worker_released`, when the process has nothing left to do.
  [[noreturn]] void await_end();

  const compute_listener& tell() const { return tell_; }
  int rank() const { return peers_ ? peers_->rank() : 0; }
  int size() const { return peers_ ? peers_->size() : 1; }
  int speaker() const { return peers_ ? peers_->speaker() : 0; }
  int threads() const { return threads_; }
  bool is_fenced() const { return current_ && current_->world->fenced(); }
  bool wants_checkpoint() const { return save_wanted_; }
  /// Whether its part of an earlier checkpoint is still on its way.
  bool is_saving() const { return !last_part_.expired(); }
  /// Where it stands in the dealing of slices.
  hand hand_with(slice_list held) const;
  newcomers waiting_newcomers();

  /// Grows whenever the holders' communicator is replaced.
  int64_t epoch() const { return epoch_; }

  worker_id leader() const { return leader_; }
  /// For a newcomer whose briefing names it.
  void take_lead();
  /// It is past `Job()`, so that a leader that it becomes has missed the script's top.
  void mark_started() { started_ = true; }

private:
  // The actor's calls.
  void prepare(trainer_options options, python_program python) override;
  void load(file_source checkpoint, const state_share& share) override;
  void train(const generation& members) override;
  void save() override;
  void save_share(const save_id& id, const state_share& share) override;
  void release() override;
  void hurry() override;
  void hear(const std::variant<briefing, newcomers>& news) override;
  int device_index(int given) const override { return std::min(given, 0); }

  template <class Change>
  void order(const Change& change);
  template <class Work>
  void attempt(const Work& work);
  void park();
  void limit_unwinding();
  bool await_generation();
  bool form(join_point waits_at, int64_t place);
  void note_holding();
  void tell_held();
  void tell_rested();
  save_id id_for(int64_t step) const;

  worker_identity identity_ = own_identity();
  pthread_t script_thread_ = ::pthread_self();
  compute_listener tell_;
  python_hooks hooks_;
  job_settings job_;
  int device_ = -1;

  std::mutex mutex_; ///< For all up to the next gap, which the actor writes.
  std::condition_variable ordered_;
  std::optional<std::pair<trainer_options, python_program>> terms_;
  std::optional<std::pair<file_source, state_share>> checkpoint_;
  std::optional<std::pair<save_id, state_share>> share_wanted_;
  std::optional<generation> next_;
  std::optional<std::string> briefing_;
  newcomers newcomers_;
  bool released_ = false;
  bool waits_for_orders_ = false;
  std::atomic<bool> save_wanted_ = false;

  std::optional<generation> current_;
  std::optional<python_peers> peers_;
  int64_t held_ = no_step;
  bool saves_alone_ = true;
  std::optional<save_id> ordered_save_; ///< While that is being made.
  std::weak_ptr<const file_part> last_part_;
  int64_t operations_ = -1;
  int64_t epoch_ = 0;
  balancer speeds_;
  int64_t balanced_epoch_ = 0;
  int threads_ = 1;
  worker_id leader_ = 0;
  bool leader_was_promoted_ = false;
  bool prepared_ = false;
  bool started_ = false;
  bool rest_is_told_ = false;
  bool holding_is_told_ = false;
  bool failed_ = false;
  bool finished_ = false;
  std::atomic<bool> end_is_told_ = false;
  bool may_admit_ = false; ///< Whether all holders are known to pass the same points from here on.
  std::optional<worker_host> host_;
};

} // namespace troupe
