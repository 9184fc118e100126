#include "actors/python/python_peers.hpp"

#include "base/step_meter.hpp"

namespace troupe {

python_peers::python_peers(communicator& world, const python_standing& own, worker_id thrower)
    : world_(world) {
  const auto table = host_buffer(std::vector(world.size(), own));
  const timed_as waiting(activity::waiting);
  world.run({collective_kind::all_gather, table});
  members_.assign(table.as<python_standing>().begin(), table.as<python_standing>().end());
  agreed_ = agree(members_, thrower);
}

void python_peers::connect_holders() {
  holders_ = nullptr;
  if (size() > 1 && holds())
    holders_ = agreed_.joiners.empty()
                   ? &world_
                   : &world_.branch("holders " + std::to_string(branches_), rank(), size(), false);
  ++branches_;
}

int python_peers::rank() const {
  return static_cast<int>(std::ranges::find(agreed_.holders, world_.rank()) -
                          agreed_.holders.begin());
}

int python_peers::speaker() const {
  const auto best = std::ranges::min_element(agreed_.holders, {}, [this](int member) {
    return std::pair(members_[member].worker != agreed_.leader, members_[member].worker);
  });
  return static_cast<int>(best - agreed_.holders.begin());
}

join_point python_peers::next_joiners() const {
  auto next = join_point::none;
  for (const auto& [rank, point] : agreed_.joiners)
    next = next == join_point::none ? point : std::min(next, point);
  return next;
}

text_map python_peers::admit(const named_state& own, const state_receiver& receiver) {
  const auto point = next_joiners();
  const bool joins = !holds() && agreed_.joiners.at(world_.rank()) == point;
  const auto scratch = [](size_t bytes) {
    const std::shared_ptr memory = std::make_unique_for_overwrite<std::byte[]>(bytes);
    return buffer{.data = memory.get(), .count = bytes, .owner = memory};
  };
  auto state = transfer_state(world_, agreed_.holders[speaker()], own,
                              {joins ? receiver.place : nullptr, scratch, receiver.digest});
  for (const auto& [rank, waits_at] : agreed_.joiners)
    if (waits_at == point)
      agreed_.holders.push_back(rank);
  std::ranges::sort(agreed_.holders);
  std::erase_if(agreed_.joiners, [&](const auto& each) { return each.second == point; });
  connect_holders();
  return state;
}

} // namespace troupe
