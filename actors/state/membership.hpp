#pragma once

#include "actors/state/effects.hpp"
#include "actors/state/failure_budget.hpp"
#include "actors/state/fence_barrier.hpp"
#include "actors/state/membership_record.hpp"
#include "net/comm/gpu_fault.hpp"

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace troupe {

struct membership_rules {
  using duration = std::chrono::milliseconds;

  job_id job = 0;
  int min_workers = 1;
  int max_tries = 5;
  duration silence_timeout = std::chrono::seconds(10);
  duration step_timeout = std::chrono::minutes(10);
  duration hang_timeout = std::chrono::minutes(1);
  duration prepare_timeout = std::chrono::minutes(10);
  duration holder_timeout = std::chrono::minutes(30);
  duration cancel_grace = std::chrono::seconds(5);
  /// What a worker of a completed job has for its exit handlers, if that is more.
  duration exit_timeout{};
  /// How long ready newcomers wait for slower ones, so that one regroup admits them all.
  duration gather_patience = std::chrono::seconds(20);
  /// For each part of a split model, its share of the workers. Empty if the model is whole.
  std::vector<int> parts;
  int replica_size = 1;        ///< The job is scaled in multiples of it.
  bool sharded = false;        ///< Whether the optimizer is.
  bool loads_directly = false; ///< Whether workers read checkpoints without the supervisor.
};

/// Decides who trains together. Pure: its owner tells it what happened, calls `settle`, stores
/// `record()` if it keeps state, and only then carries out the effects.
class membership {
public:
  using duration = std::chrono::milliseconds;

  /// Starts from `from`, which for a new job holds only `wanted`.
  membership(const membership_rules& rules, const membership_record& from, bool has_checkpoint);

  // News of the cluster.
  void granted(const lease& terms);
  void lacking(const std::string& reason);
  /// The worker can be given orders: for the first time, or again after a broken connection.
  void online(worker_id worker, int pid);
  void set_silent(worker_id worker, bool silent);
  void gone(worker_id worker, const std::string& cause);
  /// The worker is being killed, since its GPU failed while it held `step`.
  void gpu_spoilt(worker_id worker, int gpu, int64_t step, const gpu_fault& fault);
  /// The worker cannot work for this job, for lack of data on its node, say.
  void unfit(worker_id worker, const std::string& why, bool bad_input);
  /// The worker must be replaced without losing its state. One that `may_stay` does so if its state
  /// cannot be saved.
  void must_leave(worker_id worker, bool may_stay = false);
  /// Takes in so many workers more, and once they train lets as many go. It is only a suggestion.
  void move_workers(int count);

  // News of the workers.
  void reported(const member_report& report);
  /// Training or evaluation has moved.
  void progressed(int64_t step);
  void observed(worker_id worker, const pace& doing);
  /// Drains a worker that holds the others up, if the job can spare it. Returns for how long its
  /// place then stays empty.
  std::optional<duration> set_aside(worker_id worker);
  /// A part of a checkpoint has been written or read.
  void file_moved() { transfer_since_ = now_; }
  /// A checkpoint of `step` is on disk; `no_step` if one could not be written.
  void saved(int64_t step);
  /// Whether all the parts of a checkpoint have been copied, and are on their way.
  void set_saving(bool saving);
  /// The checkpoint that `worker` is loading has turned out to be damaged.
  void load_failed(worker_id worker);
  /// No checkpoint on disk can be read.
  void no_checkpoint();

  // Commands. They throw `input_error` and change nothing if they make no sense.
  void scale(int workers);
  void drain(int rank);
  /// Returns `can_save()`.
  bool request_checkpoint();
  /// Whatever the verdict, the state is saved first. A worker that does not stop is killed after
  /// `cancel_grace`, unless the stop is `patient`; that one fails the job if steps are lost.
  void stop(const verdict& end, bool patient = false);

  /// Lets time pass.
  void advance(duration elapsed);

  /// Draws the conclusions from all news since the last call.
  effects settle();

  /// Whether `worker` is one of the job's and not on its way out.
  bool has_member(worker_id worker) const;
  /// Whether `worker` is a member of `generation`, and that is the latest.
  bool is_current(worker_id worker, int64_t generation) const;
  /// Whether a holder answers, and the job is not stopping.
  bool can_save() const;
  /// Whether workers may still offer parts of that checkpoint.
  bool expects_parts_of(const save_id& id) const;
  /// Whether `worker` alone, among those that answer, holds some slice of the optimizer.
  bool is_last_with_a_slice(worker_id worker) const;
  /// Whether any worker that is to stay holds the state.
  bool keeps_state() const {
    return std::ranges::any_of(
        members_, [](const auto& each) { return each.second.holder() && each.second.staying(); });
  }
  bool stopping() const { return end_.has_value(); }
  int64_t generation() const { return generation_; }
  job_state state() const;

  /// Fills in all but `id`, `model`, `out` and `progress`.
  job_status status() const;
  membership_record record() const;

  /// Grows whenever `record()` may have changed.
  int64_t revision() const { return revision_; }

private:
  enum class phase { between, forming, training, fencing, parking, ended };
  enum class standing { starting, preparing, ready, seated, released, dying };
  /// What is kept from getting an evicted worker's replacement.
  enum class culprit { none, node, gpu };

  struct member {
    lease terms;
    standing is = standing::starting;
    duration since{}; ///< When it got that standing.
    int pid = 0;
    seat place;
    int64_t step = no_step;
    int part = no_part;
    holding held;
    failure_budget::ticket ticket;
    bool leaving = false;
    bool may_stay = false;
    std::string threw; ///< An exception, for which it is to be replaced.
    pace doing;
    duration busy_at{}; ///< When it was last seen not to be waiting for its peers.
    bool silent = false;
    bool unconfirmed = false; ///< It has reconnected, and not yet said what it is doing.
    bool has_trained = false;
    bool finished = false; ///< In this generation.

    worker_id id() const { return terms.worker; }
    bool active() const { return is < standing::released; }
    bool staying() const { return active() && !leaving; }
    bool holder() const { return active() && step != no_step; }
  };

  /// What is known about the end of the generation.
  struct regroup {
    std::string reason; ///< Empty while the generation has no reason to end.
    std::string problem;
    std::string stalled_in; ///< The collective that it got stuck in, if it timed out.
    bool had_loss = false;
    bool dead_link = false; ///< That counts as two generations that broke.
  };

  // membership_news.cpp
  member* find(worker_id worker);
  void failure_report(member& from, const member_report& report);
  void seated_report(member& from, const member_report& report);
  void unseated_report(member& from, const member_report& report);
  bool admit(member& who, const member_report& report);
  void resize(int workers);

  // membership_staffing.cpp
  void tend_unseated();
  int target_size() const { return wanted_ + moving_; }
  void end_moves();
  void refill_places();
  void trim_surplus();
  void ask_for_workers();
  void release(member& who);
  void evict(member& who, const std::string& cause, culprit blamed = culprit::none);
  void lose(member& who, const std::string& cause);
  void forget(worker_id worker);
  bool may_evict(const member& who) const;
  bool holder_answers() const;

  // membership_regroup.cpp
  void run_phase();
  void watch_generation();
  void end_generation(const std::string& reason);
  void enter(phase next, std::optional<order_kind> given);
  const std::set<worker_id>& awaited() const {
    return phase_ == phase::fencing ? fence_.unfenced() : awaited_;
  }
  bool stop_awaiting(worker_id worker) { return fence_.pass(worker) || awaited_.erase(worker) > 0; }
  void evict_laggards();
  void judge_exceptions();
  void judge_generation();
  std::vector<int> units_to_check() const;
  bool newcomers_gathered() const;

  // membership_deadlines.cpp
  void note_progress();
  duration patience_with(const member& who) const;
  void watch_for_stall();
  duration time_to_stop(const member& who, bool a_holder_answers) const;

  // membership_forming.cpp
  void choose_next_generation();
  void wind_up();
  int64_t top_step() const;
  bool secure_leaving_state();
  bool may_let_state_go(int64_t step);
  bool checkpoint_secured(int64_t step);
  void form(const std::vector<worker_id>& workers, bool train);
  void seat_members(const std::vector<worker_id>& workers);

  // membership_checkpoints.cpp
  void tend_checkpoint();
  bool saves_are_shared() const {
    return count([](const member& each) {
             return each.holder() && (each.held.shares || each.held.sliced);
           }) > 0;
  }
  bool order_shared_save();
  std::vector<worker_id> able_to_save() const;
  bool state_at_hand();
  void order_load();
  void release_loaders();

  // membership_slices.cpp
  bool sliced() const {
    return count([](const member& each) { return each.holder() && each.held.sliced; }) > 0;
  }
  void release_orphaned_slices();
  void secure_leaving_slices();
  void level_for_checkpoint();

  // membership_parts.cpp
  using member_test = std::function<bool(const member&)>;
  bool split() const { return !rules_.parts.empty(); }
  bool parts_want_saving() const { return split() && checkpoint_wanted_ && savers_.empty(); }
  /// Whether the holders that pass `test` have all of the state between them.
  bool hold_state(const member_test& test) const;
  bool parts_heard() const;
  void release_orphaned_parts();
  void secure_leaving_parts();
  void gather_for_checkpoint();
  bool takes_last_checkpoint() const;
  void seat_parts(std::vector<form_order>& orders);

  // membership_status.cpp
  std::string waiting_reason() const;
  member_status status_of(const member& who) const;
  static std::string describe(const member& who);

  template <class Test>
  std::vector<worker_id> select(Test test) const {
    std::vector<worker_id> ids;
    for (const auto& [id, each] : members_)
      if (std::invoke(test, each))
        ids.push_back(id);
    return ids;
  }

  template <class Test>
  int count(Test test) const {
    return static_cast<int>(std::ranges::count_if(
        members_, [&](const auto& each) { return std::invoke(test, each.second); }));
  }

  void set_standing(member& who, standing next);
  void send(const member& to, order_kind kind, const state_share& share = {},
            const save_id& save = {});

  membership_rules rules_;
  std::map<worker_id, member> members_;
  effects effects_;
  duration now_{};
  bool changed_ = true; ///< Whether `settle` has anything to look at.
  int64_t revision_ = 0;

  int wanted_;
  int64_t granted_ = 0;
  int64_t asked_ = 0;
  int told_size_ = 0;
  int moving_ = 0;    ///< Workers beyond `wanted_`, which are to take the places of others.
  int set_aside_ = 0; ///< Places beyond `wanted_` that stay empty until `refill_at_`.
  duration refill_at_{};
  duration next_absence_ = std::chrono::minutes(10);
  std::string shortage_;
  duration hire_after_{};
  failure_budget budget_;
  fingerprint fingerprint_;
  std::string identity_; ///< Behind `fingerprint_`, if a newcomer has told it.

  phase phase_ = phase::between;
  duration phase_since_{}; ///< While training, the time of the latest progress.
  fence_barrier fence_;
  std::set<worker_id> awaited_; ///< To form, or to park.
  int64_t generation_;
  std::vector<worker_id> ranks_;
  backend backend_ = backend::shared_memory;
  bool trains_ = true;
  bool finishing_ = false;
  int64_t step_ = 0;
  regroup regroup_;
  duration longest_step_{}; ///< The longest time without progress that has ended well.
  int cuts_ = 0;            ///< How often the current step was given up as hung.
  std::pair<int64_t, int64_t> thrown_in_{no_step, 0}; ///< The step and the generation.
  int fruitless_ = 0; ///< Generations in a row that broke with no death and no step.
  std::map<worker_id, int> accusations_;
  duration patience_until_{};             ///< Until then nobody is evicted for silence.
  std::optional<duration> unheard_since_; ///< Since when no holder has answered.
  bool paused_ = false;
  /// The step and the generation in which a GPU last failed in a way that the model may have
  /// caused.
  std::pair<int64_t, int64_t> spoilt_in_{no_step, 0};
  bool save_before_training_ = false;

  bool has_checkpoint_;
  int64_t checkpoint_step_ = no_step;
  bool checkpoint_wanted_ = false;
  bool checkpoint_failed_ = false;
  std::set<worker_id> savers_;
  save_id shared_save_; ///< The latest that was ordered.
  int64_t save_rounds_ = 0;
  bool saving_ = false;
  std::map<worker_id, state_share> loaders_;
  duration transfer_since_{}; ///< When savers or loaders got their orders, or last moved bytes.
  bool state_lost_ = false;
  // A split model is saved by a generation, as it forms.
  bool saver_exported_ = false;
  int64_t formed_at_step_ = 0;
  int last_saves_ = 0; ///< Such generations since the job began to stop, or slices were last saved.

  std::optional<verdict> end_;
  bool patient_end_ = false;
};

} // namespace troupe
