// What membership notes when something happens. The conclusions are drawn in `settle`.
#include "actors/state/membership.hpp"

#include "base/errors.hpp"

#include <fmt/format.h>
#include <utility>

namespace troupe {

membership::membership(const membership_rules& rules, const membership_record& from,
                       bool has_checkpoint)
    : rules_(rules), wanted_(from.wanted), generation_(from.generation),
      has_checkpoint_(has_checkpoint) {
  rules_.min_workers = std::max(rules_.min_workers, static_cast<int>(rules_.parts.size()));
  if (from.stopping)
    end_ = from.end;
  for (const auto& entry : from.members) {
    const bool holds = entry.may_hold && !entry.released;
    // Until it reports, a possible holder counts as one, so that it is not given up lightly.
    members_[entry.terms.worker] = {.terms = entry.terms,
                                    .is = entry.released ? standing::released
                                          : holds        ? standing::seated
                                                         : standing::preparing,
                                    .pid = entry.pid,
                                    .step = holds ? 0 : no_step,
                                    .leaving = entry.leaving,
                                    .silent = true,
                                    .unconfirmed = true,
                                    .has_trained = holds};
  }
  if (!members_.empty())
    patience_until_ = rules_.silence_timeout;
  const auto seated = select([](const member& each) { return each.is == standing::seated; });
  if (seated.empty())
    return;
  seat_members(seated);
  phase_ = phase::training;
  if (!from.intact)
    end_generation("the supervisor was restarted");
}

membership::member* membership::find(worker_id worker) {
  const auto found = members_.find(worker);
  return found == members_.end() ? nullptr : &found->second;
}

void membership::granted(const lease& terms) {
  ++granted_;
  shortage_.clear();
  changed_ = true;
  if (phase_ == phase::ended) {
    effects_.emplace_back(effect::give_back{terms.worker});
    return;
  }
  members_[terms.worker] = {.terms = terms, .since = now_, .ticket = budget_.issue()};
  ++revision_;
}

void membership::lacking(const std::string& reason) {
  shortage_ = reason;
  changed_ = true;
}

void membership::online(worker_id worker, int pid) {
  auto* who = find(worker);
  if (who == nullptr || who->is == standing::dying)
    return;
  set_silent(worker, false);
  who->pid = pid;
  if (who->is == standing::released) {
    send(*who, order_kind::release);
    return;
  }
  if (who->is == standing::starting)
    set_standing(*who, standing::preparing);
  // To a worker that is prepared already, this is a request for its report.
  send(*who, order_kind::prepare);
  who->unconfirmed = true;
  if (who->is == standing::seated && phase_ >= phase::fencing)
    send(*who, phase_ == phase::fencing ? order_kind::fence : order_kind::abort);
  if (savers_.contains(worker) && (split() || saves_are_shared())) {
    savers_.clear(); // Alone it cannot do so again.
    changed_ = true;
  }
  if (savers_.contains(worker))
    send(*who, order_kind::save);
  if (const auto loader = loaders_.find(worker); loader != loaders_.end())
    send(*who, order_kind::load, loader->second);
}

void membership::set_silent(worker_id worker, bool silent) {
  auto* who = find(worker);
  if (who == nullptr || who->silent == silent)
    return;
  if (!silent && unheard_since_) {
    // When all were silent, the fault was likely ours: the others may be a moment behind this one.
    patience_until_ = now_ + rules_.silence_timeout;
    phase_since_ = now_;
  }
  who->silent = silent;
  changed_ = true;
}

void membership::gone(worker_id worker, const std::string& cause) {
  if (auto* who = find(worker)) {
    if (who->active())
      lose(*who, cause);
    forget(worker);
  }
}

void membership::gpu_spoilt(worker_id worker, int gpu, int64_t step, const gpu_fault& fault) {
  const auto cause = fmt::format("lost GPU {}: {}", gpu, fault.message);
  if (const auto* who = find(worker); who != nullptr && who->active()) {
    const bool doubtful = fault.blame == gpu_fault::source::unclear && step != no_step;
    const bool again = doubtful && spoilt_in_.first == step && spoilt_in_.second < generation_;
    if (again || fault.blame == gpu_fault::source::program) {
      stop({job_state::failed,
            fmt::format("the model {}: {} {} (logs/worker-{}.log)",
                        again ? "spoilt a GPU twice in one step" : "failed on a GPU",
                        describe(*who), cause, worker)},
           true);
    } else if (doubtful) {
      // If the step is to blame, it may take all the other holders with it when it is run again.
      spoilt_in_ = {step, generation_};
      save_before_training_ = true;
    }
  }
  gone(worker, cause);
}

void membership::unfit(worker_id worker, const std::string& why, bool bad_input) {
  auto* who = find(worker);
  if (who == nullptr || !who->active() || who->holder())
    return;
  // One bad node must not end a job that the others can carry.
  if (count(&member::holder) > 0)
    evict(*who, "could not prepare: " + why, culprit::node);
  else if (bad_input)
    stop({job_state::failed, why, true});
  else
    stop({job_state::failed, fmt::format("{} could not prepare: {}", describe(*who), why)});
}

void membership::must_leave(worker_id worker, bool may_stay) {
  if (auto* who = find(worker); who != nullptr && who->active()) {
    who->may_stay = may_stay && (who->may_stay || !who->leaving);
    revision_ += std::exchange(who->leaving, true) ? 0 : 1;
    changed_ = true;
  }
}

void membership::move_workers(int count) {
  if (phase_ == phase::training && !finishing_ && moving_ == 0 &&
      std::cmp_equal(ranks_.size(), wanted_))
    moving_ = std::min(count, max_workers - wanted_);
  changed_ = true;
}

void membership::reported(const member_report& report) {
  auto* from = find(report.worker);
  if (from == nullptr || from->is == standing::starting || from->is == standing::dying)
    return;
  if (from->is == standing::released) {
    if (report.at == stage::idle) {
      effects_.emplace_back(effect::give_back{report.worker});
      forget(report.worker);
    }
  } else if (from->is == standing::seated) {
    seated_report(*from, report);
  } else {
    unseated_report(*from, report);
  }
}

void membership::unseated_report(member& from, const member_report& report) {
  if (!report.failure.empty()) {
    unfit(from.id(), report.failure, report.failed_by == failure_kind::bad_input);
    return;
  }
  if (report.at != stage::parked)
    return;
  if (from.is == standing::preparing && !admit(from, report))
    return;
  from.part = report.part;
  // It has loaded its slices for a supervisor that is gone, and the job may have gone on since.
  if (report.held.sliced && !from.holder() && !loaders_.contains(from.id()))
    return release(from);
  from.held = report.held;
  if (report.step > from.step && from.holder()) { // A script has run to the end of its step.
    progressed(from.step = report.step);
  } else if (report.step > from.step) { // It has loaded a checkpoint.
    from.step = checkpoint_step_ = report.step;
    ++revision_;
  }
  changed_ = true;
}

void membership::failure_report(member& from, const member_report& report) {
  const bool bad_input = report.failed_by == failure_kind::bad_input;
  const bool any_holder = count(&member::holder) > 0;
  // It may only lack the memory for that, which is no reason to stop those that have the state.
  if (!bad_input && report.step == no_step && !from.holder() && any_holder)
    return evict(from, "could not take over the state: " + report.failure, culprit::node);
  // The first weights are read only once it is known whose state starts the job.
  if (bad_input && phase_ == phase::forming && !any_holder)
    return stop({job_state::failed, report.failure, true});
  from.threw = "threw: " + report.failure;
  const auto what = describe(from) + " " + from.threw;
  if (report.failed_by != failure_kind::exception || !any_holder)
    return stop({job_state::failed, fmt::format("{} (logs/worker-{}.log)", what, from.id()),
                 bad_input && phase_ == phase::forming});
  end_generation(what);
  regroup_.had_loss = true;
}

void membership::seated_report(member& from, const member_report& report) {
  const bool current = report.generation == generation_;
  const bool trains = current && (report.at == stage::training || report.at == stage::finished);
  const bool was_unconfirmed = std::exchange(from.unconfirmed, false);
  if (was_unconfirmed && !trains)
    end_generation(describe(from) + " reconnected");
  if (!report.failure.empty() && (current || was_unconfirmed))
    failure_report(from, report);
  if (!has_member(report.worker))
    return;
  if (std::exchange(fingerprint_, report.has) != report.has)
    identity_.clear();
  if (current || was_unconfirmed) {
    from.step = report.step;
    from.part = report.part;
    from.held = report.held;
  }
  if (!current)
    return;
  saver_exported_ = saver_exported_ || (trains && savers_.contains(from.id()));

  if (report.at == stage::parked)
    progressed(report.step);
  // One that crossed the fence on its way is old news, and would stop the hiring for good.
  if (report.at == stage::finished && (phase_ == phase::forming || phase_ == phase::training)) {
    from.finished = true;
    changed_ = !std::exchange(finishing_, true) || changed_;
  }
  if (report.at == stage::broken) {
    regroup_.problem = report.problem;
    end_generation(describe(from) + " lost contact with a peer");
  }
  const bool answers =
      phase_ == phase::forming ? trains
      : phase_ == phase::fencing
          ? report.at == stage::fenced || report.at == stage::parking || report.at == stage::parked
          : report.at == stage::parked;
  if (!answers || !stop_awaiting(from.id()))
    return;
  if (phase_ == phase::parking && report.suspect >= 0 &&
      std::cmp_less(report.suspect, ranks_.size()))
    ++accusations_[ranks_[static_cast<size_t>(report.suspect)]];
  // Looking at all members after each answer would make a regroup quadratic.
  changed_ = changed_ || awaited().empty();
}

void membership::progressed(int64_t step) {
  if (phase_ == phase::training)
    note_progress();
  budget_.reached(step);
  if (step > step_) {
    step_ = step;
    fruitless_ = cuts_ = 0;
    accusations_.clear();
  }
}

void membership::saved(int64_t step) {
  checkpoint_failed_ = step == no_step;
  if (!checkpoint_failed_) {
    has_checkpoint_ = true;
    checkpoint_step_ = std::max(checkpoint_step_, step);
  }
  checkpoint_wanted_ = false;
  savers_.clear();
  last_saves_ = split() ? last_saves_ : 0;
  changed_ = true;
}

void membership::no_checkpoint() {
  has_checkpoint_ = false;
  checkpoint_step_ = no_step;
  changed_ = true;
}

void membership::scale(int workers) {
  if (workers % rules_.replica_size != 0)
    throw input_error(fmt::format(
        "job {} cannot have {} workers: that is not a multiple of its job.tensor-parallel, {}",
        rules_.job, workers, rules_.replica_size));
  resize(workers);
  set_aside_ = 0;
}

void membership::resize(int workers) {
  if (workers < 1 || workers > max_workers)
    throw input_error(
        fmt::format("a job has 1 to {} workers, not {}; `cancel` stops it", max_workers, workers));
  if (std::cmp_less(workers, rules_.parts.size()))
    throw input_error(fmt::format("job {} cannot go down to {}: its model is split into {} parts",
                                  rules_.job, workers, rules_.parts.size()));
  if (workers < rules_.min_workers)
    throw input_error(fmt::format("job {} cannot go down to {}: its job.min-workers is {}",
                                  rules_.job, workers, rules_.min_workers));
  wanted_ = workers;
  moving_ = 0;
  hire_after_ = {};
  changed_ = true;
  ++revision_;
}

void membership::drain(int rank) {
  auto* who = rank >= 0 && std::cmp_less(rank, ranks_.size())
                  ? find(ranks_[static_cast<size_t>(rank)])
                  : nullptr;
  if (who == nullptr || !who->staying() || who->place.rank != rank)
    throw input_error(fmt::format("job {} has no rank {} to drain; `status {}` lists its ranks",
                                  rules_.job, rank, rules_.job));
  if (wanted_ == 1)
    throw input_error(
        fmt::format("rank {} is the only worker of job {}; `cancel` stops it", rank, rules_.job));
  resize(wanted_ - 1);
  must_leave(who->id());
}

bool membership::request_checkpoint() {
  if (!can_save())
    return false;
  checkpoint_wanted_ = changed_ = true;
  return true;
}

void membership::stop(const verdict& end, bool patient) {
  if (end_) {
    // After a second, plain stop, stuck workers get no more than the grace period.
    patient_end_ = patient_end_ && patient;
  } else {
    end_ = end;
    patient_end_ = patient;
    checkpoint_failed_ = false;
    phase_since_ = now_;
    ++revision_;
  }
  changed_ = true;
}

void membership::advance(duration elapsed) {
  now_ += elapsed;
  changed_ = true;
}

effects membership::settle() {
  // Most reports change nothing, and must not cost a look at every member.
  if (!changed_)
    return std::exchange(effects_, {});
  while (std::exchange(changed_, false) && phase_ != phase::ended) {
    if (count(&member::holder) == 0 || holder_answers())
      unheard_since_.reset();
    else if (!unheard_since_)
      unheard_since_ = now_;
    end_moves();
    refill_places();
    trim_surplus();
    tend_unseated();
    run_phase();
    tend_checkpoint();
  }
  ask_for_workers();
  return std::exchange(effects_, {});
}

void membership::set_standing(member& who, standing next) {
  who.is = next;
  who.since = now_;
  changed_ = true;
  ++revision_;
}

void membership::send(const member& to, order_kind kind, const state_share& share,
                      const save_id& save) {
  effects_.emplace_back(effect::send{to.id(), {rules_.job, kind, generation_, 0, share, save}});
}

} // namespace troupe
