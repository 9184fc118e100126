// What is different when the optimizer is sharded, so that it takes several members to hold it.
#include "actors/state/membership.hpp"

namespace troupe {
namespace {

/// Generations that are formed so that one checkpoint can be taken, before it is given up.
constexpr int most_levellings = 3;

} // namespace

bool membership::is_last_with_a_slice(worker_id worker) const {
  return sliced() &&
         !hold_state([&](const member& each) { return each.id() != worker && !each.silent; });
}

/// Slices are of no use once one is lost. Their workers make way for some that can load a
/// checkpoint.
void membership::release_orphaned_slices() {
  if (!loaders_.empty() || !sliced() || hold_state(&member::holder))
    return;
  state_lost_ = state_lost_ || !ranks_.empty();
  for (const auto id : select(&member::holder))
    release(members_.at(id));
}

/// Releases the leaving holders once that loses no step.
void membership::secure_leaving_slices() {
  const auto step = top_step();
  const bool is_safe = hold_state(&member::staying) && count([&](const member& each) {
                                                         return each.staying() && each.step >= step;
                                                       }) > 0;
  const auto takes_over = [](const member& each) {
    return each.is == standing::ready && each.staying() && !each.silent;
  };
  if (!is_safe && count(takes_over) > 0)
    return form(select([&](const member& each) { return each.holder() || takes_over(each); }),
                false);
  if (!is_safe && !may_let_state_go(step))
    return;
  for (const auto id : select([](const member& each) { return each.holder() && each.leaving; }))
    release(members_.at(id));
}

/// Between generations, forms one only so that all slices get to the same step.
void membership::level_for_checkpoint() {
  if (!checkpoint_wanted_ || !savers_.empty() || saving_ || !loaders_.empty() || !sliced() ||
      !hold_state(&member::holder) || !able_to_save().empty() ||
      count([](const member& each) { return each.holder() && each.silent; }) > 0)
    return;
  if (++last_saves_ > most_levellings)
    return saved(no_step);
  if (regroup_.reason.empty())
    regroup_.reason = "a checkpoint is being taken";
  form(select(&member::holder), false);
}

} // namespace troupe
