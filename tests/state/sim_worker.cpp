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
  obey(state_.on(given), world);
  if (world.bug == planted_bug::abort_before_fence && at() == stage::fenced) {
    given.kind = order_kind::abort;
    obey(state_.on(given), world);
  }
  // The order to prepare also comes after a broken connection, which may have lost the model.
  if (given.kind == order_kind::prepare && at() == stage::finished && plan_.place.rank == 0)
    outbox.emplace_back(sim_model{junk});
  outbox.emplace_back(state_.report_to(given.job));
}

void sim_worker::obey(participant::duty duty, sim_world& world) {
  if (duty == participant::duty::fence)
    fenced_ = true;
  else if (duty == participant::duty::abort)
    world.generations.at(plan_.generation).poisoned = true;
  else if (duty == participant::duty::save)
    save_wanted_ = true;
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
  if (std::exchange(save_wanted_, false) && step != no_step)
    outbox.emplace_back(sim_checkpoint{step, junk || world.split});
  if (in_generation_ && !stopped_)
    collective(world);
  switch (at()) {
  case stage::loading:
    step = world.checkpoint_step;
    [[fallthrough]];
  case stage::preparing:
  case stage::parking:
    in_generation_ = false;
    state_.rested(step);
    break;
  case stage::releasing:
    step = no_step;
    junk = false;
    part_ = no_part;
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
    if (round_ == 0)
      shared.data_rank_holds[{plan_.mesh.part, plan_.mesh.data_rank}] = step != no_step;
    else
      prepared_step_ = step + 1;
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

void sim_worker::commit(const sim_generation& shared, sim_world& world) {
  const bool leads = plan_.place.rank == 0;
  junk = junk || shared.poisoned;
  if (round_++ == 0) {
    junk = junk || shared.source_is_junk || (!plan_.transfer && step != plan_.step);
    junk = junk || (world.split && !part_can_sync(shared));
    world.steps_caught_up += world.split && step != no_step && step < plan_.step ? 1 : 0;
    step = plan_.step;
    part_ = plan_.mesh.part;
    prepared_step_ = no_step;
    if (leads && plan_.mesh.save)
      outbox.emplace_back(sim_checkpoint{step, junk});
    state_.synced(step);
    report();
  } else if (++step; leads) {
    outbox.emplace_back(sim_progress{plan_.generation, step});
    if (step % 16 == 0)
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
