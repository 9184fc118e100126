#include "model/train/sharded_trainer.hpp"

#include "base/step_meter.hpp"
#include "net/tensor/tensor_buffer.hpp"

#include <ATen/ATen.h>

#include <numeric>

namespace troupe {
namespace {

/// No member gets past it before all have reached it.
void vote(communicator& world) {
  const timed_as peers(activity::waiting);
  world.run({collective_kind::barrier});
}

std::vector<int> all_ranks_of(const communicator& world) {
  std::vector<int> ranks(world.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

} // namespace

void sharded_trainer::sync(communicator& world, const sync_plan& plan) {
  require_parked();
  const c10::DeviceGuard on_device(device);
  tune(plan);
  catch_up(plan);
  dealt_.emplace(gather_hands(world, {plan.node, plan.leaving, state->slices()}));
  invariant(plan.step == 0 || dealt_->covers(), "every slice has a holder");

  const auto flags = host_buffer(std::vector<int64_t>(world.size()), data_type::int64);
  flags.as<int64_t>()[world.rank()] = stale_ ? 1 : 0;
  world.run({collective_kind::all_reduce, flags});
  auto takers = all_ranks_of(world);
  std::erase_if(takers, [&](int rank) { return flags.as<int64_t>()[rank] == 0; });
  spreading_ = dealt_->to_reach(takers);
  move_weights(world);

  bring_level(world, plan);
  redeal(world, plan.step == 0);
  spreading_ = dealt_->to_reach(all_ranks_of(world));
  sums->expose_to(world);
}

void sharded_trainer::catch_up(const sync_plan& plan) {
  const auto prepared = std::exchange(prepared_, {});
  if (!holds || held_step() == plan.step)
    return;
  invariant(prepared && held_step() == plan.step - 1, "all had prepared a step that one applied");
  open();
  state->buffer_bytes().copy_(prepared->buffers);
  stale_ = true;
  commit(prepared->reduced, prepared->gradients);
}

/// A member drops no slice until all have heard that each has those that are due to it.
void sharded_trainer::redeal(communicator& world, bool from_zeros) {
  const auto& due = dealt_->due_to(world.rank());
  const auto held = state->slices();
  std::map<int, std::vector<moment_stretch>> coming;
  for (const auto slice : due)
    if (!std::ranges::binary_search(held, slice))
      coming[slice] = state->make_slice(slice);
  std::vector<byte_move> moves;
  for (const auto& [first, end, root, receivers] :
       from_zeros ? std::vector<slice_move>() : dealt_->to_redeal()) {
    for (int slice = first; slice < end; ++slice) {
      for (size_t index = 0; index < state->groups().size(); ++index) {
        const auto& group = state->groups()[index];
        const auto size = slice_start(group.size, slice + 1) - slice_start(group.size, slice);
        const auto* stretch = root == world.rank()     ? &group.stretches.at(slice)
                              : coming.contains(slice) ? &coming[slice][index]
                                                       : nullptr;
        for (size_t moment = 0; moment < state->moments(); ++moment)
          moves.push_back({root, receivers, size * c10::elementSize(group.type),
                           stretch != nullptr ? buffer_of(stretch->moments[moment]) : buffer()});
      }
    }
  }
  move_bytes(world, moves, scratch_for(world));
  for (auto& [slice, stretches] : coming)
    state->add_slice(slice, std::move(stretches));
  vote(world);
  state->keep_slices(due);
  dealt_ = dealt_->redealt();
}

void sharded_trainer::move_weights(communicator& world) {
  const c10::DeviceGuard on_device(device);
  std::vector<byte_move> moves;
  for (const auto& group : state->groups()) {
    const auto values = buffer_of(group.values);
    for (const auto& [first, end, root, receivers] : spreading_) {
      const auto begin = slice_start(group.size, first);
      const auto some = values.slice(begin, slice_start(group.size, end) - begin);
      moves.push_back({root, receivers, some.bytes().size(), some});
    }
  }
  move_bytes(world, moves, [&](size_t bytes) {
    return scratch_.data != nullptr ? scratch_ : scratch_ = scratch_for(world)(bytes);
  });
  stale_ = false;
}

void sharded_trainer::spread_weights(communicator& world) {
  if (stale_)
    move_weights(world);
}

bool sharded_trainer::has_next_step(communicator& world, const std::stop_token& stop) {
  spread_weights(world); // A stream may run the model.
  return trainer::has_next_step(world, stop);
}

step_result sharded_trainer::step(communicator& world, const std::stop_token& stop) {
  const c10::DeviceGuard on_device(device);
  spread_weights(world);
  const auto& reduced = find_gradient(world, stop);
  try {
    vote(world);
  } catch (...) {
    // The gradients do not outlast the world's shared memory.
    prepared_ = {reduced, sums->gradients(), state->buffer_bytes().clone()};
    for (auto& gradient : prepared_->gradients)
      gradient = gradient.clone();
    throw;
  }
  stale_ = true;
  return commit(reduced, sums->gradients());
}

std::optional<evaluation> sharded_trainer::evaluate(communicator& world,
                                                    const std::stop_token& stop,
                                                    const std::function<void()>& alive) {
  spread_weights(world);
  return trainer::evaluate(world, stop, alive);
}

state_share sharded_trainer::share_among(const communicator& world) const {
  return {world.rank(), world.size(), true, dealt_.value().sourced_by(world.rank())};
}

} // namespace troupe
