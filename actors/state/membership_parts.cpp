// What is different when the model is split, so that no member holds all of the state.
#include "actors/state/membership.hpp"
#include "actors/state/mesh_layout.hpp"

#include <bitset>

namespace troupe {
namespace {

/// Generations that an ending job forms for its last checkpoint, before it does without.
constexpr int most_last_saves = 3;

} // namespace

bool membership::hold_state(const member_test& test) const {
  std::set<int> parts;
  std::bitset<slice_count> slices;
  for (const auto& [id, each] : members_) {
    if (!each.holder() || !test(each))
      continue;
    if (each.part == no_part && !each.held.sliced)
      return true;
    parts.insert(each.part);
    for (const auto slice : each.held.slices)
      slices.set(slice);
  }
  return split() ? parts.size() == rules_.parts.size() : slices.all();
}

bool membership::parts_heard() const {
  return hold_state([](const member& each) { return each.part != no_part && !each.silent; });
}

/// Parts are of no use once one is lost. Their workers make way for some that can load a
/// checkpoint.
void membership::release_orphaned_parts() {
  const auto has_part = [](const member& each) { return each.active() && each.part != no_part; };
  if (hold_state(has_part))
    return;
  for (const auto id : select(has_part)) {
    state_lost_ = state_lost_ || members_.at(id).holder();
    release(members_.at(id));
  }
}

/// Releases the leaving holders once that loses no step.
void membership::secure_leaving_parts() {
  const auto step = top_step();
  const bool covered = hold_state(&member::staying);
  if (covered &&
      count([&](const member& each) { return each.staying() && each.step >= step; }) == 0)
    return form(select(&member::holder), false); // The others have yet to apply the step.
  if (!covered && !may_let_state_go(step))
    return;
  for (const auto id : select([](const member& each) { return each.holder() && each.leaving; }))
    release(members_.at(id));
}

/// Between generations, forms one only so that rank 0 can collect the parts for a checkpoint.
void membership::gather_for_checkpoint() {
  if (!parts_want_saving() || !parts_heard() ||
      count([](const member& each) { return each.holder() && each.silent; }) > 0)
    return;
  if (end_ && ++last_saves_ > most_last_saves)
    return saved(no_step);
  if (regroup_.reason.empty())
    regroup_.reason = "a checkpoint is being taken";
  form(select(&member::holder), false);
}

bool membership::takes_last_checkpoint() const {
  if (trains_)
    return false;
  if (split())
    return !savers_.empty();
  // A script has to run to the end of its step for that, and a cancel does not wait long.
  return checkpoint_wanted_ && last_saves_ > 0 && sliced() &&
         (patient_end_ || now_ - phase_since_ < std::max(rules_.cancel_grace, 2 * longest_step_));
}

void membership::seat_parts(std::vector<form_order>& orders) {
  std::vector<mesh_candidate> candidates;
  for (const auto id : ranks_) {
    const auto& who = members_.at(id);
    candidates.push_back({who.part, who.holder(), who.terms.node});
  }
  const auto seats = lay_out_mesh(rules_.parts, candidates);
  const bool save = parts_want_saving();
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    members_.at(ranks_[rank]).part = seats[rank].part;
    orders[rank].mesh = seats[rank];
    orders[rank].mesh.save = save;
  }
  formed_at_step_ = step_;
  if (save) {
    savers_ = {ranks_.front()};
    saver_exported_ = false;
    transfer_since_ = now_;
  }
}

} // namespace troupe
