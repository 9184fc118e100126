// What happens while all members are parked: securing the state, ranking and forming.
#include "actors/state/membership.hpp"

#include "base/errors.hpp"

#include <utility>

namespace troupe {

void membership::choose_next_generation() {
  release_orphaned_parts();
  release_orphaned_slices();
  if (end_)
    return wind_up();
  if (!loaders_.empty() && !state_at_hand())
    return;
  // A silent holder that could be done without has been evicted by now.
  const bool holders_heard =
      count([](const member& each) { return each.holder() && each.silent; }) == 0;
  if (holders_heard && !secure_leaving_state())
    return;
  if (holders_heard && save_before_training_) {
    if (!checkpoint_secured(top_step()))
      return;
    save_before_training_ = false;
  }
  const auto ready = select([](const member& each) {
    return each.is == standing::ready && each.staying() && !each.silent;
  });
  if (!holders_heard || std::cmp_less(ready.size(), rules_.min_workers)) {
    if (!ranks_.empty() && !std::exchange(paused_, true))
      effects_.emplace_back(effect::paused{waiting_reason()});
    return;
  }
  // Survivors go on at once, but a job that starts from nothing may as well start complete.
  if ((count(&member::holder) > 0 || newcomers_gathered()) && state_at_hand())
    form(ready, true);
}

int64_t membership::top_step() const {
  int64_t top = no_step;
  for (const auto& [id, each] : members_)
    top = std::max(top, each.holder() ? each.step : no_step);
  return top;
}

void membership::wind_up() {
  const auto top = top_step();
  if (end_->state != job_state::completed && !checkpoint_secured(top))
    return;
  if (std::exchange(patient_end_, false) && end_->state == job_state::cancelled &&
      checkpoint_step_ < std::max(top, step_) && step_ > 0)
    end_ = {job_state::failed, "it was terminated, and no checkpoint of its last step was written"};
  for (const auto id : select([](const member& each) { return each.active(); }))
    release(members_.at(id));
  if (members_.empty()) {
    enter(phase::ended, {});
    effects_.emplace_back(effect::ended{});
  }
}

/// Releases the leaving holders if their step is safe, and returns whether it was.
bool membership::secure_leaving_state() {
  const auto leavers = select([](const member& each) { return each.holder() && each.leaving; });
  if (leavers.empty())
    return true;
  if (split()) {
    secure_leaving_parts();
    return false;
  }
  if (sliced()) {
    secure_leaving_slices();
    return false;
  }
  const auto step_of = [this](worker_id id) { return members_.at(id).step; };
  const auto best = std::ranges::max(leavers, {}, step_of);
  auto replacements = select([](const member& each) {
    return each.is == standing::ready && each.staying() && !each.silent;
  });
  if (replacements.empty()) {
    if (!may_let_state_go(step_of(best)))
      return false;
  } else if (step_of(std::ranges::max(replacements, {}, step_of)) < step_of(best)) {
    replacements.push_back(best);
    form(replacements, false);
    return false;
  }
  for (const auto id : leavers)
    release(members_.at(id));
  return true;
}

/// For when the leaving holders have no replacement: whether the time has come to release them.
bool membership::may_let_state_go(int64_t step) {
  if (!checkpoint_secured(step))
    return false;
  if (checkpoint_failed_ && checkpoint_step_ < step) {
    const auto stayers =
        select([](const member& each) { return each.holder() && each.leaving && each.may_stay; });
    for (const auto id : stayers) {
      auto& who = members_.at(id);
      who.leaving = false;
      who.threw.clear();
      set_standing(who, who.is);
    }
    // A newcomer on its way can still take the state over.
    if (!stayers.empty() || (!split() && count(&member::staying) > 0))
      return false;
    effects_.emplace_back(effect::unsaved{});
  }
  state_lost_ = true;
  return true;
}

/// Asks for a checkpoint of `step`, and returns true once there is no point in waiting longer.
bool membership::checkpoint_secured(int64_t step) {
  // A split model that is in one piece has just been read from a checkpoint.
  const bool on_disk = split() && count([](const member& each) {
                                    return each.holder() && each.part != no_part;
                                  }) == 0;
  if (step <= std::max<int64_t>(checkpoint_step_, 0) || checkpoint_failed_ || on_disk)
    return true;
  checkpoint_wanted_ = true;
  return false;
}

void membership::seat_members(const std::vector<worker_id>& workers) {
  std::vector<candidate> candidates;
  for (const auto id : workers) {
    const auto& terms = members_.at(id).terms;
    candidates.push_back({id, terms.node, terms.address, terms.gpus});
  }
  for (auto& [id, each] : members_)
    each.place = {};
  ranks_.clear();
  auto seats = rank_workers(candidates);
  backend_ = default_backend(seats, members_.at(seats.back().worker).terms.kind.cuda);
  for (auto& place : seats) {
    auto& who = members_.at(place.worker);
    invariant(std::cmp_equal(place.rank, ranks_.size()) && who.place.rank < 0,
              "each rank is held once");
    ranks_.push_back(place.worker);
    who.place = std::move(place);
    set_standing(who, standing::seated);
  }
}

void membership::form(const std::vector<worker_id>& workers, bool train) {
  const bool first = ranks_.empty();
  seat_members(workers);
  const auto step_of = [this](worker_id id) { return members_.at(id).step; };
  const auto& source = members_.at(std::ranges::max(ranks_, {}, step_of));
  for (const auto& [id, each] : members_)
    invariant(!each.holder() || each.step <= source.step, "no committed step is run again");
  const bool level =
      source.holder() && step_of(std::ranges::min(ranks_, {}, step_of)) == source.step;

  step_ = std::max<int64_t>(source.step, 0);
  if (std::exchange(state_lost_, false))
    effects_.emplace_back(effect::fell_back{step_});
  ++generation_;
  trains_ = train;
  paused_ = false;
  checkpoint_failed_ = false;
  regroup_ = {.reason = first ? "start" : regroup_.reason};
  enter(phase::forming, {});
  awaited_.insert(ranks_.begin(), ranks_.end());

  std::map<std::string, int> host_workers;
  std::vector<int> node_starts;
  for (const auto id : ranks_) {
    const auto& who = members_.at(id);
    ++host_workers[who.terms.address];
    if (backend_ == backend::tcp && who.place.local_rank == 0)
      node_starts.push_back(who.place.rank);
  }
  if (node_starts.size() == ranks_.size())
    node_starts.clear();
  const auto link_check = units_to_check();
  if (!link_check.empty())
    accusations_.clear(); // The check knows better.
  effect::form plan{regroup_.reason, {}};
  for (const auto id : ranks_) {
    auto& who = members_.at(id);
    who.unconfirmed = who.finished = who.doing.waits = who.doing.evaluates = false;
    plan.orders.push_back({.job = rules_.job,
                           .generation = generation_,
                           .place = who.place,
                           .host_workers = host_workers[who.terms.address],
                           .kind = backend_,
                           .source = source.place.rank,
                           .step = step_,
                           .transfer = !level,
                           .train = train,
                           .node_starts = node_starts,
                           .link_check = link_check,
                           .leaving = who.leaving});
  }
  if (split())
    seat_parts(plan.orders);
  effects_.emplace_back(std::move(plan));
}

} // namespace troupe
