#include "tests/state/sim_worker.hpp"

#include <algorithm>
#include <utility>

namespace troupe::testing {

void sim_worker::receive(const std::variant<order, form_order>& message, sim_world& world) {
  if (const auto* plan = std::get_if<form_order>(&message)) {
    if (state_.on(*plan) != participant::duty::form)
      return;
    plan_ = *plan;
    round_ = 0;
    in_generation_ = true;
    stopped_ = fenced_ = false;
    return;
  }
  auto given = std::get<order>(message);
  obey(given, world);
  if (world.bug == planted_bug::abort_before_fence && at() == stage::fenced) {
    given.kind = order_kind::abort;
    obey(given, world);
  }
  // The order to prepare also comes after a broken connection, which may have lost the model.
  if (given.kind == order_kind::prepare && at() == stage::finished && plan_.place.rank == 0)
    outbox.emplace_back(sim_model{junk});
  if (given.kind == order_kind::prepare)
    for (const auto& [parcel, offer] : offers_)
      outbox.emplace_back(offer);
  outbox.emplace_back(state_.report_to(given.job));
}

void sim_worker::obey(const order& given, sim_world& world) {
  const auto duty = state_.on(given);
  if (duty == participant::duty::fence)
    fenced_ = true;
  else if (duty == participant::duty::abort)
    world.generations.at(plan_.generation).poisoned = true;
  else if (duty == participant::duty::save && given.save.at_rest)
    share_wanted_ = given;
  else if (duty == participant::duty::save)
    save_wanted_ = true;
  else if (duty == participant::duty::load)
    to_load_ = given.share;
}

/// A part has a byte for each slice.
void sim_worker::offer_part(const save_id& id, const state_share& share) {
  junk = junk || id.step != step || !std::ranges::includes(slices_, share.slices);
  save_wanted_ = false;
  ++parcels_;
  outbox.emplace_back(offers_[parcels_] = {state_.report().worker,
                                           parcels_,
                                           file_kind::checkpoint,
                                           id,
                                           {.index = share.index,
                                            .count = share.count,
                                            .bytes = share.slices.size(),
                                            .file_bytes = slice_count}});
}

void sim_worker::offer_with_peers(const sim_generation& shared) {
  const auto& place = plan_.place;
  offer_part({plan_.generation, step},
             {place.rank, place.world_size, true, shared.dealt->redealt().sourced_by(place.rank)});
}

void sim_worker::note_held(const sim_world& world) {
  state_.holds(world.sharded && step != no_step ? holding{true, true, slices_} : holding());
}

void sim_worker::take_slices(sim_generation& shared, const sim_world& world) {
  if (!shared.dealt) {
    std::vector<hand> hands(plan_.place.world_size);
    for (const auto& [rank, each] : shared.hands)
      hands[rank] = each;
    shared.dealt.emplace(hands);
  }
  const bool lags = step != no_step && step != plan_.step;
  junk = junk || (plan_.step > 0 && !shared.dealt->covers()) ||
         (lags && (step + 1 != plan_.step || prepared_step_ != plan_.step));
  const auto held = std::exchange(slices_, {});
  const auto kept = world.bug == planted_bug::drop_before_vote ? slice_list() : held;
  std::ranges::set_union(kept, shared.dealt->due_to(plan_.place.rank), std::back_inserter(slices_));
}

bool sim_worker::break_link() {
  if (!in_generation_ || stopped_ || fenced_ || plan_.place.world_size == 1)
    return false;
  stopped_ = true;
  state_.lost_contact("connection reset", (plan_.place.rank + 1) % plan_.place.world_size);
  report();
  return true;
}

bool sim_worker::throw_exception() {
  if (!in_generation_ || stopped_ || fenced_ || round_ == 0)
    return false;
  stopped_ = true;
  state_.failed("oops", failure_kind::exception);
  report();
  return true;
}

void sim_worker::compute(sim_world& world) {
  if (const auto wanted = std::exchange(share_wanted_, {}))
    offer_part(wanted->save, wanted->share);
  if (!world.sharded && std::exchange(save_wanted_, false) && step != no_step)
    outbox.emplace_back(sim_checkpoint{step, junk || world.split});
  if (in_generation_ && !stopped_)
    collective(world);
  switch (at()) {
  case stage::loading:
    step = world.checkpoint_step;
    slices_ = to_load_.slices;
    [[fallthrough]];
  case stage::preparing:
  case stage::parking:
    in_generation_ = false;
    note_held(world);
    state_.rested(step);
    break;
  case stage::releasing:
    step = no_step;
    junk = false;
    part_ = no_part;
    slices_.clear();
    offers_.clear();
    state_.released();
    break;
  default:
    return;
  }
  report();
}

void sim_worker::collective(sim_world& world) {
  auto& shared = world.generations.at(plan_.generation);
  auto& entered = shared.entered.at(static_cast<size_t>(plan_.place.rank));
  if (entered == round_) {
    ++entered;
    if (round_ == 0 && plan_.place.rank == plan_.source)
      shared.source_is_junk = junk;
    if (round_ == 0) {
      shared.data_rank_holds[{plan_.mesh.part, plan_.mesh.data_rank}] = step != no_step;
      shared.hands[plan_.place.rank] = {plan_.place.node_rank, plan_.leaving, slices_};
    } else if (round_ > 1 || !world.sharded) {
      prepared_step_ = step + 1;
      shared.save_in_round = save_wanted_ ? round_ : shared.save_in_round;
    }
    return;
  }
  if (!shared.poisoned && std::ranges::min(shared.entered) <= round_)
    return;
  stopped_ = fenced_ && world.bug != planted_bug::commit_despite_fence;
  if (!stopped_)
    commit(shared, world);
}

bool sim_worker::part_can_sync(const sim_generation& shared) const {
  const auto& mesh = plan_.mesh;
  if (part_ != no_part && (mesh.from_whole || mesh.part != part_))
    return false;
  if (mesh.from_whole || step == plan_.step)
    return true;
  if (step != no_step)
    return step + 1 == plan_.step && prepared_step_ == plan_.step;
  const auto source = shared.data_rank_holds.find({mesh.part, mesh.source_data_rank});
  return source != shared.data_rank_holds.end() && source->second;
}

void sim_worker::commit(sim_generation& shared, sim_world& world) {
  const bool leads = plan_.place.rank == 0;
  junk = junk || shared.poisoned;
  if (round_++ == 0) {
    junk = junk || shared.source_is_junk || (!plan_.transfer && step != plan_.step);
    junk = junk || (world.split && !part_can_sync(shared));
    if (world.sharded)
      take_slices(shared, world);
    world.steps_caught_up +=
        (world.split || world.sharded) && step != no_step && step < plan_.step ? 1 : 0;
    step = plan_.step;
    part_ = plan_.mesh.part;
    prepared_step_ = no_step;
    if (leads && plan_.mesh.save)
      outbox.emplace_back(sim_checkpoint{step, junk});
    if (world.sharded)
      return;
    state_.synced(step);
    report();
  } else if (world.sharded && round_ == 2) {
    slices_ = shared.dealt->due_to(plan_.place.rank);
    note_held(world);
    state_.synced(step);
    report();
  } else {
    ++step;
    if (leads)
      outbox.emplace_back(sim_progress{plan_.generation, step});
    if (world.sharded && (step % 16 == 0 || shared.save_in_round == round_ - 1))
      offer_with_peers(shared);
    else if (leads && step % 16 == 0)
      outbox.emplace_back(sim_checkpoint{step, junk});
  }
  stopped_ = !plan_.train || step == world.total_steps;
  if (stopped_ && plan_.train) {
    state_.finished();
    report();
    if (leads && at() == stage::finished)
      outbox.emplace_back(sim_model{junk});
  }
}

} // namespace troupe::testing
