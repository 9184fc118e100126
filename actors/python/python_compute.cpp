#include "actors/python/python_compute.hpp"

#include "base/memory.hpp"
#include "base/sleep.hpp"
#include "net/comm/cuda_loader.hpp"

#include <thread>

namespace troupe {
namespace {

constexpr const char* operations_key = "operations";

} // namespace

python_compute::python_compute() {
  handle_worker_signals();
  set_expendable(true);
  journal_.meter().attach();
  const std::lock_guard lock(mutex_);
  tell_ = host_.emplace(identity_, *this, 0).listener();
}

template <class Change>
void python_compute::order(const Change& change) {
  const std::lock_guard lock(mutex_);
  change();
  ordered_.notify_all();
}

void python_compute::prepare(trainer_options options, python_program python) {
  order([&] { terms_.emplace(std::move(options), std::move(python)); });
}

void python_compute::load(file_source checkpoint, const state_share& share) {
  order([&] { checkpoint_.emplace(std::move(checkpoint), share); });
}

void python_compute::train(const generation& members) {
  order([&] { next_ = members; });
}

void python_compute::save() {
  order([&] { save_wanted_ = true; });
}

void python_compute::save_share(const save_id& id, const state_share& share) {
  order([&] { share_wanted_.emplace(id, share); });
}

// One that is still on its way to joining has nothing to put away, and is simply killed.
void python_compute::release() {
  order([&] {
    released_ = waits_for_orders_;
    if (!released_)
      tell_.released();
  });
}

void python_compute::hurry() {
  ::pthread_kill(script_thread_, hurry_signal());
}

void python_compute::hear(const std::variant<briefing, newcomers>& news) {
  order([&] {
    if (const auto* answer = std::get_if<briefing>(&news))
      briefing_ = answer->bytes;
    else
      newcomers_ = std::get<newcomers>(news);
  });
}

newcomers python_compute::waiting_newcomers() {
  const std::lock_guard lock(mutex_);
  return newcomers_;
}

std::pair<trainer_options, python_program> python_compute::await_job() {
  std::unique_lock lock(mutex_);
  ordered_.wait(lock, [this] { return terms_.has_value(); });
  job_ = terms_->first.job;
  device_ = terms_->first.device;
  return std::move(*terms_);
}

std::string python_compute::await_briefing(const std::string& identity) {
  constexpr size_t longest_identity = 256 << 10;
  tell_.built({1, checksum_of(identity)}, identity.size() <= longest_identity ? identity : "");
  tell_.python_role(true, false);
  std::unique_lock lock(mutex_);
  ordered_.wait(lock, [this] { return briefing_.has_value(); });
  tell_.python_role(false, false);
  return *briefing_;
}

void python_compute::take_lead() {
  leader_ = identity_.worker;
  tell_.python_role(false, true);
}

template <class Work>
void python_compute::attempt(const Work& work) {
  try {
    work();
  } catch (const collective_mismatch&) {
    throw;
  } catch (const communication_error& error) {
    tell_.lost_contact(error.what(), error.suspect());
    throw interrupted();
  }
}

void python_compute::with_holders(const std::function<void(communicator&)>& work) {
  if (peers_ && peers_->holders() != nullptr)
    attempt([&] { work(*peers_->holders()); });
}

balancer& python_compute::speeds() {
  if (std::exchange(balanced_epoch_, epoch_) != epoch_)
    speeds_.restart();
  return speeds_;
}

void python_compute::end_passes(int64_t own_units, int64_t all_units) {
  if (!job_.balance)
    return;
  speeds().end_passes(own_units, {all_units});
  with_holders([this](communicator& holders) {
    if (const auto news = speeds_.poll(holders))
      tell_.news(message_of(*news, current_->order));
  });
}

void python_compute::commit() {
  prepared_ = true;
  with_holders([](communicator& holders) {
    const timed_as waiting(activity::waiting);
    holders.run({collective_kind::barrier});
  });
  prepared_ = false;
  ++operations_;
  may_admit_ = true;
}

void python_compute::park() {
  if (current_) {
    // Nothing is torn down until the job says that every member is fenced.
    sleep_unless_stopped(current_->aborted.get_token());
    step_meter::enter(activity::resting);
    peers_.reset();
    ++epoch_;
    hooks_.closing([this] { current_->world->close(); });
    current_.reset();
    rest_is_told_ = false;
  }
  order([this] { waits_for_orders_ = true; });
  if (!std::exchange(rest_is_told_, true))
    tell_rested();
}

void python_compute::tell_held() {
  const auto held = held_ == no_step ? holding() : hooks_.held();
  saves_alone_ = !held.shares && !held.sliced;
  tell_.holds(held);
}

void python_compute::note_slices() {
  tell_held();
  if (holding_is_told_)
    tell_.synced(held_);
}

void python_compute::tell_rested() {
  tell_held();
  tell_.rested(held_);
}

hand python_compute::hand_with(slice_list held) const {
  return {current_ ? current_->order.place.node_rank : 0, current_ && current_->order.leaving,
          std::move(held)};
}

/// A cancel or a drain must not wait for the script's `finally` blocks and exit handlers.
void python_compute::limit_unwinding() {
  std::thread([this] {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    await_end();
  }).detach();
}

/// Returns false if the script must go on alone.
bool python_compute::await_generation() {
  std::unique_lock lock(mutex_);
  const auto has_order = [this] { return next_ || checkpoint_ || share_wanted_ || released_; };
  for (;;) {
    ordered_.wait(
        lock, [&] { return has_order() || (save_wanted_ && held_ != no_step && saves_alone_); });
    if (released_) {
      if (!finished_)
        limit_unwinding();
      throw worker_released();
    }
    if (const auto wanted = std::exchange(share_wanted_, {})) {
      lock.unlock();
      ordered_save_ = wanted->first;
      if (!hooks_.save(wanted->second))
        export_failed(held_, "its script is in the middle of a step");
      ordered_save_.reset();
      lock.lock();
      continue;
    }
    if (next_) {
      current_ = std::exchange(next_, {});
      waits_for_orders_ = false;
      return true;
    }
    const auto checkpoint = std::exchange(checkpoint_, {});
    lock.unlock();
    if (checkpoint) {
      hooks_.load(checkpoint->first, checkpoint->second);
      operations_ = 0;
      tell_rested();
    }
    const bool done = checkpoint || hooks_.save({});
    lock.lock();
    // If a generation follows, its next step will do.
    if (!done && !ordered_.wait_for(lock, std::chrono::seconds(1), has_order))
      return false;
  }
}

/// Returns whether the operation that it had prepared is committed.
bool python_compute::form(join_point waits_at, int64_t place) {
  const auto& given = current_->order;
  threads_ = current_->threads;
  journal_.begin(given, endless_steps, job_.log_every);
  journal_.note_evaluation();
  step_meter::enter(activity::waiting);
  current_->connect(job_);
  auto& peers = peers_.emplace(*current_->world,
                               python_standing{identity_.worker, operations_, prepared_, waits_at,
                                               place, started_, leader_, leader_was_promoted_},
                               given.thrower);
  const auto& agreed = peers.agreed();
  if (peers.is_outdated())
    exit_worker("the job has gone to another place in the script, so a new worker takes over", 1);
  if (!agreed.outdated.empty())
    throw interrupted();
  peers.connect_holders();
  leader_was_promoted_ = agreed.leader_was_promoted;
  if (std::exchange(leader_, agreed.leader) != leader_ && leader_ == identity_.worker)
    tell_.python_role(false, true);
  may_admit_ = agreed.at_one_point || operations_ < 0;
  holding_is_told_ = false;
  // A generation that only hands the state over is ended once all say that it has formed.
  if (given.train)
    tell_.synced(held_);
  step_meter::enter(activity::compute);
  const bool was_behind = operations_ >= 0 && operations_ < agreed.operations;
  if (peers.holds())
    operations_ = agreed.operations;
  prepared_ = false;
  return was_behind;
}

bool python_compute::regroup(join_point waits_at, int64_t place) {
  for (;;) {
    park();
    if (!await_generation()) {
      operations_ += 2; // Nobody can follow where it goes alone.
      return prepared_ = false;
    }
    if (failed_)
      exit_worker("its script has failed", 1);
    try {
      bool committed = false;
      attempt([&] { committed = form(waits_at, place); });
      return committed;
    } catch (const interrupted&) {
      continue;
    }
  }
}

std::optional<text_map> python_compute::join(join_point at, const state_receiver& receiver) {
  for (;;) {
    try {
      regroup(at);
      if (peers_->holds())
        return std::nullopt;
      text_map state;
      while (!peers_->holds())
        attempt([&] { state = peers_->admit({}, receiver); });
      operations_ = std::stoll(state.extract(operations_key).mapped());
      may_admit_ = true;
      ++epoch_;
      return state;
    } catch (const interrupted&) {
      continue;
    }
  }
}

void python_compute::note_holding() {
  if (std::exchange(holding_is_told_, true))
    return;
  set_expendable(false);
  tell_held();
  tell_.synced(held_);
}

void python_compute::pass(join_point at, int64_t place, const std::function<named_state()>& state) {
  for (bool broken = false;; broken = true) {
    try {
      if (broken || is_fenced() || (!current_ && at == join_point::boundary))
        regroup(at, place);
      if (!current_)
        return;
      if (may_admit_ && peers_->next_joiners() == at) {
        hooks_.settle_slices();
        auto own = state();
        own.metadata[operations_key] = std::to_string(operations_);
        ++epoch_;
        attempt([&] { peers_->admit(own, {}); });
      }
      const bool handed_over = may_admit_ && peers_->next_joiners() == join_point::none;
      if (!current_->order.train && handed_over)
        hooks_.settle_slices();
      if (current_->order.train || handed_over)
        note_holding();
      if (current_->order.train || !handed_over)
        return;
    } catch (const interrupted&) {
      continue;
    }
  }
}

void python_compute::note_step(const step_result& result, int64_t total_steps) {
  held_ = result.step;
  journal_.set_length(total_steps);
  if (journal_.note(result) && current_ && current_->order.place.rank == 0)
    tell_.first_step();
  // It has gone on alone to the end of its step, so that this can be saved.
  if (!current_)
    tell_.rested(held_);
}

/// Members that save together have made equally many operations.
save_id python_compute::id_for(int64_t step) const {
  return ordered_save_.value_or(
      save_id{current_ ? current_->order.generation : 0, step, false, operations_});
}

void python_compute::export_file(file_kind kind, int64_t step, file_part part) {
  const auto shared = std::make_shared<const file_part>(std::move(part));
  if (kind == file_kind::checkpoint) {
    save_wanted_ = false;
    last_part_ = shared;
  }
  tell_.exported(kind, id_for(step), shared);
}

void python_compute::export_failed(int64_t step, const std::string& why) {
  save_wanted_ = false;
  tell_.export_failed(id_for(step), why);
}

void python_compute::finish(int64_t steps) {
  finished_ = true;
  journal_.set_length(steps);
  if (current_ && !current_->order.train)
    note_holding();
  tell_.finished({});
}

void python_compute::make_way() {
  leader_ = vacant_lead;
  if (held_ == no_step)
    operations_ = -1;
  ask_to_leave();
}

void python_compute::fail(const std::string& failure, failure_kind kind) {
  if (const auto fault = device_ < 0 ? std::nullopt : find_gpu_fault(0)) {
    tell_.gpu_spoilt(device_, held_, *fault);
    sleep_unless_stopped({});
  }
  failed_ = true;
  rest_is_told_ = !current_ && held_ != no_step;
  tell_.failed(failure, kind);
  for (;;)
    regroup();
}

void python_compute::await_end() {
  if (!end_is_told_.exchange(true))
    tell_.released();
  sleep_unless_stopped({});
  std::abort();
}

} // namespace troupe
