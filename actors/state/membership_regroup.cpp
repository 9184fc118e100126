// How a generation ends: fence, abort, park.
#include "actors/state/membership.hpp"

#include "base/text.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

constexpr int most_fruitless_generations = 3;

} // namespace

void membership::run_phase() {
  switch (phase_) {
  case phase::forming:
  case phase::training:
    watch_generation();
    break;
  case phase::fencing:
    evict_laggards();
    if (fence_.lets_abort())
      enter(phase::parking, order_kind::abort);
    break;
  case phase::parking:
    evict_laggards();
    if (awaited_.empty()) {
      enter(phase::between, {});
      for (auto& [id, each] : members_)
        if (each.is == standing::seated)
          set_standing(each, standing::ready);
      // What the members of a generation were to save together, they have copied or never will.
      if (split() ? !saver_exported_ : saves_are_shared())
        savers_.clear();
      // A failure during training says nothing about the checkpoint that may be needed now.
      checkpoint_failed_ = checkpoint_failed_ && !trains_;
      judge_exceptions();
      judge_generation();
    }
    break;
  case phase::between:
    choose_next_generation();
    if (phase_ == phase::between)
      gather_for_checkpoint();
    if (phase_ == phase::between)
      level_for_checkpoint();
    break;
  case phase::ended:
    break;
  }
}

void membership::watch_generation() {
  if (end_ && !takes_last_checkpoint())
    return end_generation(end_->reason);
  if (phase_ == phase::forming && awaited_.empty()) {
    if (!trains_)
      return end_generation(regroup_.reason);
    enter(phase::training, {});
    regroup_ = {};
    effects_.emplace_back(effect::resumed{step_});
    for (const auto id : ranks_)
      if (!std::exchange(members_.at(id).has_trained, true))
        budget_.newcomer_trained();
  }

  bool all_heard = true;
  bool all_finished = true;
  for (const auto id : ranks_) {
    const auto& who = members_.at(id);
    if (who.silent && may_evict(who))
      return end_generation(describe(who) + " fell silent");
    if (who.leaving && trains_ && !unheard_since_)
      return end_generation(describe(who) + " is leaving");
    all_heard = all_heard && !who.silent;
    all_finished = all_finished && who.finished;
  }
  if (all_finished || !all_heard)
    return;
  watch_for_stall();
  if (phase_ != phase::training || finishing_)
    return;
  // Waiting for a step first keeps frequent checkpoints from stopping all progress.
  if (parts_want_saving() && step_ > formed_at_step_)
    return end_generation("a checkpoint is being taken");
  const int ready = count([](const member& each) {
    return each.is == standing::ready && each.staying() && !each.silent;
  });
  if (ready > 0 && newcomers_gathered())
    end_generation(fmt::format("{} worker{} joined", ready, ready == 1 ? "" : "s"));
}

bool membership::newcomers_gathered() const {
  bool more_to_come = count(&member::staying) < target_size() && shortage_.empty();
  for (const auto& [id, each] : members_) {
    if (each.is == standing::ready && now_ - each.since >= rules_.gather_patience)
      return true;
    more_to_come = more_to_come || each.is < standing::ready;
  }
  return !more_to_come;
}

void membership::end_generation(const std::string& reason) {
  if (phase_ != phase::forming && phase_ != phase::training)
    return;
  regroup_.reason = reason;
  finishing_ = false;
  enter(phase::fencing, order_kind::fence);
}

void membership::enter(phase next, std::optional<order_kind> given) {
  phase_ = next;
  phase_since_ = now_;
  changed_ = true;
  ++revision_;
  awaited_.clear();
  fence_ = {};
  if (!given)
    return;
  for (const auto& [id, each] : members_)
    if (each.is == standing::seated) {
      awaited_.insert(id);
      send(each, *given);
    }
  if (next == phase::fencing)
    fence_.raise(std::exchange(awaited_, {}));
}

void membership::evict_laggards() {
  const bool cancelling = end_ && !patient_end_;
  const bool stalled = !regroup_.stalled_in.empty();
  const bool a_holder_answers = holder_answers();
  for (const auto id : std::set(awaited())) {
    auto& who = members_.at(id);
    const auto allowed = time_to_stop(who, a_holder_answers);
    if (!(who.silent || now_ - phase_since_ >= allowed) || !may_evict(who))
      continue;
    if (who.silent || phase_ == phase::fencing)
      evict(who, "fell silent");
    else if (cancelling)
      evict(who, fmt::format("was killed: it did not stop within {} (job.cancel-grace)",
                             format_duration(allowed)));
    else if (stalled)
      evict(who, "hung: it never entered " + regroup_.stalled_in);
    else
      evict(who, fmt::format("hung: it did not stop within {} (job.step-timeout)",
                             format_duration(allowed)));
  }
}

/// A worker that has thrown is replaced, unless that step has thrown before.
void membership::judge_exceptions() {
  for (const auto id :
       select([](const member& each) { return each.staying() && !each.threw.empty(); })) {
    const auto& who = members_.at(id);
    const auto step = who.holder() ? who.step : step_;
    if (thrown_in_.first == step && thrown_in_.second < generation_)
      stop({job_state::failed,
            fmt::format("{} {} (logs/worker-{}.log)", describe(who), who.threw, id)});
    if (end_)
      return;
    must_leave(id, true);
    thrown_in_ = {step, generation_};
  }
}

void membership::judge_generation() {
  if (end_ || regroup_.had_loss || regroup_.problem.empty())
    return;
  fruitless_ += regroup_.dead_link ? 2 : 1;
  if (fruitless_ < most_fruitless_generations)
    return;
  fruitless_ = 0;
  const auto suspects = select([&](const member& who) {
    return who.is == standing::ready && who.place.rank >= 0 &&
           (!who.holder() || hold_state([&](const member& each) { return &each != &who; }));
  });
  if (suspects.empty())
    return stop({job_state::failed, "three generations in a row failed: " + regroup_.problem});
  // Of two that accuse each other, the newcomer goes.
  const auto worst = std::ranges::max(suspects, {}, [&](worker_id id) {
    return std::tuple(accusations_[id], !members_.at(id).holder(), id);
  });
  const bool accused = accusations_[worst] > 0;
  accusations_.clear();
  // A node's workers share its links, and finding them out one by one would stall the job for long.
  const auto node = members_.at(worst).terms.node;
  const bool whole_node = hold_state([&](const member& each) { return each.terms.node != node; });
  const auto blamed = whole_node                             ? culprit::node
                      : accused && backend_ == backend::nccl ? culprit::gpu
                                                             : culprit::none;
  for (const auto id : suspects)
    if (auto& who = members_.at(id); id == worst || (whole_node && who.terms.node == node))
      evict(who, "could not be reached by its peers: " + regroup_.problem, blamed);
}

/// NCCL's errors name no peer, so the last try before an eviction checks the links: those of each
/// node, or on one node those of each rank.
std::vector<int> membership::units_to_check() const {
  if (backend_ != backend::nccl || fruitless_ + 1 < most_fruitless_generations)
    return {};
  std::vector<int> starts;
  for (const auto id : ranks_)
    if (const auto& place = members_.at(id).place;
        place.local_rank == 0 || place.local_world_size == place.world_size)
      starts.push_back(place.rank);
  return starts;
}

} // namespace troupe
