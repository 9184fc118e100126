#pragma once

#include "actors/protocol/worker_identity.hpp"
#include "actors/worker/compute.hpp"
#include "actors/worker/evaluation_plan.hpp"
#include "actors/worker/save_poll.hpp"

#include <atomic>
#include <deque>

namespace troupe {

/// An exception's message, without the backtrace that libtorch appends, and cut to 1,000 bytes.
std::string headline(const std::exception& error);

/// Runs a C++ program's models, loops and calls, as the actor queues work for it.
class compute_thread final : public compute {
public:
  explicit compute_thread(worker_identity identity) : identity_(std::move(identity)) {}

  /// Does the queued work on the calling thread.
  [[noreturn]] void run(compute_listener tell);

  /// Has `task`, which must not throw, run after all that was queued before it.
  void enqueue(std::function<void()> task);

  /// Once a task has run: throws `input_error` if the worker has a GPU that cannot be used.
  void require_cuda() const;

  /// Call it after any failure. If that GPU can no longer be used, this tells the actor and never
  /// returns: nothing that the worker holds can be trusted or saved.
  void halt_if_spoilt(int device) const;

  void prepare(trainer_options options, python_program python) override;
  void load(file_source checkpoint, const state_share& share) override;
  void train(const generation& members) override;
  void save() override;
  void save_share(const save_id& id, const state_share& share) override;
  void release() override;

private:
  /// Runs `work`, and tells the actor of what it throws unless `stop` explains that.
  void guarded(const std::stop_token& stop, const std::function<void()>& work);

  void run_next_task() noexcept;

  /// Does the queued work with `built`, until it is released.
  void serve(learner& built);
  void finish_release();

  void run_generation(const generation& members);
  void run_steps(const generation& members, std::optional<evaluation_plan>& evaluations);
  /// A holder that has all of the state to itself need not agree with anyone.
  bool saves_together(const generation& members) const {
    return members.order.place.world_size > 1 && learner_->held().shares;
  }
  void save_between_steps(const generation& members, std::optional<save_poll>& poll, bool is_due);
  /// Returns whether training goes on.
  bool score_midway(const generation& members, evaluation_plan& evaluations);
  void export_best(const generation& members);
  step_result run_step(const generation& members);
  void finish(const generation& members, std::optional<evaluation_plan>& evaluations);
  /// All members call it at one step, and rank 0 exports a checkpoint.
  void export_together(const generation& members);
  void export_share(const generation& members, int64_t round);
  void export_checkpoint(const save_id& id, const state_share& share = {});
  std::shared_ptr<const file_part> export_model(file_kind kind);
  void tell_rested();
  int64_t held_step() const;

  worker_identity identity_;
  compute_listener tell_;
  std::mutex mutex_;
  std::condition_variable queued_;
  std::deque<std::function<void()>> tasks_;
  std::atomic<bool> save_wanted_ = false;
  std::atomic<bool> save_queued_ = false;

  std::exception_ptr cuda_failure_;
  std::atomic<int> device_ = -1; ///< The GPU of its job.
  learner* learner_ = nullptr;   ///< While `serve` runs.
  bool releasing_ = false;
  std::weak_ptr<const file_part> last_part_; ///< Of a checkpoint, until it has been stored.
  std::optional<int64_t> mismatch_at_;       ///< The step in which the members last disagreed.
  job_settings job_;
  evaluation_plan::rest resting_;
};

} // namespace troupe
