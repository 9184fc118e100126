// Who saves a checkpoint, and who loads one.
#include "actors/state/membership.hpp"

#include "model/exchange/dealing.hpp"

namespace troupe {
namespace {

/// More would only crowd the store. The others get the state from these.
constexpr size_t most_loaders = 16;

} // namespace

void membership::set_saving(bool saving) {
  if (std::exchange(saving_, saving) == saving)
    return;
  if (saving)
    file_moved();
  else if (saves_are_shared())
    savers_.clear(); // Their file has been given up, or else nothing is wanted any more.
  changed_ = true;
}

bool membership::expects_parts_of(const save_id& id) const {
  if (id.at_rest)
    return !savers_.empty() && id == shared_save_;
  return id.generation == generation_ && phase_ != phase::between;
}

void membership::tend_checkpoint() {
  if (!std::ranges::all_of(savers_, [this](worker_id id) { return has_member(id); }))
    savers_.clear();
  if ((!savers_.empty() || (saving_ && checkpoint_wanted_ && saves_are_shared())) &&
      now_ - transfer_since_ >= rules_.step_timeout) {
    effects_.emplace_back(effect::save_stalled{});
    saved(no_step);
  }
  if (!checkpoint_wanted_ || !savers_.empty() || split())
    return;
  if (saves_are_shared()) {
    // A second copy would take memory, and could not be written any sooner.
    if (saving_ || phase_ == phase::fencing || phase_ == phase::parking)
      return;
    if (phase_ == phase::between ? order_shared_save() || sliced() : !trains_)
      return;
  }
  const auto holders = select([](const member& each) { return each.holder() && !each.silent; });
  if (holders.empty())
    return;
  // Rank 0 also takes the regular checkpoints, so its uploads never cross.
  const auto saver = std::ranges::max(holders, {}, [this](worker_id id) {
    const auto& who = members_.at(id);
    return std::pair(phase_ == phase::between ? who.step : 0, -who.place.rank);
  });
  savers_ = {saver};
  shared_save_ = {};
  transfer_since_ = now_;
  send(members_.at(saver), order_kind::save);
}

/// Those that can save their share of the highest step as they are.
std::vector<worker_id> membership::able_to_save() const {
  const auto is_able = [top = top_step()](const member& each) {
    return each.holder() && !each.silent && each.step == top && each.held.shares;
  };
  return hold_state(is_able) ? select(is_able) : std::vector<worker_id>();
}

bool membership::order_shared_save() {
  const auto workers = able_to_save();
  if (workers.empty())
    return false;
  std::vector<hand> hands;
  hands.reserve(workers.size());
  for (const auto id : workers)
    hands.push_back({.held = members_.at(id).held.slices});
  const dealing dealt(std::move(hands));
  savers_ = {workers.begin(), workers.end()};
  shared_save_ = {generation_, top_step(), true, ++save_rounds_};
  transfer_since_ = now_;
  for (int index = 0; index < std::ssize(workers); ++index) {
    const auto& who = members_.at(workers[index]);
    send(who, order_kind::save,
         {index, static_cast<int>(workers.size()), who.held.sliced, dealt.sourced_by(index)},
         shared_save_);
  }
  return true;
}

void membership::load_failed(worker_id worker) {
  loaders_.try_emplace(worker); // It may have got its order before a restart.
  release_loaders();
}

void membership::release_loaders() {
  for (const auto& [id, share] : std::exchange(loaders_, {}))
    if (has_member(id))
      release(members_.at(id));
  checkpoint_step_ = no_step;
  changed_ = true;
}

/// Has members load the checkpoint if none holds the state, and returns whether forming can begin.
bool membership::state_at_hand() {
  // They found nothing to load, and may not have come to rest yet.
  if (!has_checkpoint_ && !loaders_.empty()) {
    release_loaders();
    return false;
  }
  bool loading = false;
  for (const auto& [id, share] : loaders_) {
    if (!has_member(id) || members_.at(id).holder())
      continue;
    loading = true;
    if (now_ - transfer_since_ >= rules_.step_timeout)
      evict(members_.at(id), "hung while loading the checkpoint");
  }
  if (loading)
    return false;
  if (!std::exchange(loaders_, {}).empty()) {
    changed_ = true; // What they have is looked at first.
    return false;
  }
  if (count(&member::holder) > 0 || !has_checkpoint_)
    return true;
  order_load();
  return false;
}

/// Each loader of a sharded optimizer takes a share of the slices, so that none needs room for all.
void membership::order_load() {
  auto workers = select([](const member& each) {
    return each.is == standing::ready && each.staying() && !each.silent;
  });
  const bool together = rules_.sharded || (rules_.loads_directly && !split());
  workers.resize(std::min(workers.size(), together ? most_loaders : 1));
  const auto loaders = static_cast<int>(workers.size());
  transfer_since_ = now_;
  for (int index = 0; index < loaders; ++index) {
    auto& share = loaders_[workers[index]] = {index, loaders, rules_.sharded};
    for (uint16_t slice = 0; rules_.sharded && slice < slice_count; ++slice)
      if (slice * loaders / slice_count == index)
        share.slices.push_back(slice);
    send(members_.at(workers[index]), order_kind::load, share);
  }
}

} // namespace troupe
