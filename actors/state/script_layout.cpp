#include "actors/state/script_layout.hpp"

#include <algorithm>

namespace troupe {

int nodes_wanted(const runner_offers& offers, const script_terms& terms,
                 std::optional<int> workers) {
  if (!workers)
    return terms.max_nodes;
  int nodes = 0;
  auto next = offers.begin();
  // A node that is yet to come is taken to be like the last.
  for (int left = *workers, each = *workers; left > 0; left -= each, ++nodes)
    if (next != offers.end())
      each = std::max(next++->second.workers, 1);
  return std::clamp(nodes, terms.min_nodes, terms.max_nodes);
}

script_layout lay_out(const runner_offers& offers, const script_terms& terms,
                      std::optional<int> workers) {
  script_layout layout;
  const int nodes = nodes_wanted(offers, terms, workers);
  for (const auto& [id, offer] : offers)
    if (std::ssize(layout) < nodes)
      layout[id] = workers ? 0 : offer.workers;
  int left = workers.value_or(0);
  // The share of a node that is missing does not fall to the others.
  const int fair_share = std::ssize(layout) < nodes ? (left + nodes - 1) / nodes : left;
  for (const auto limit : {&runner_offer::workers, &runner_offer::capacity}) {
    for (int before = 0; std::exchange(before, left) != left;) {
      for (auto& [id, count] : layout) {
        const auto& offer = offers.at(id);
        if (left > 0 && count < std::min(offer.*limit, std::max(offer.workers, fair_share))) {
          ++count;
          --left;
        }
      }
    }
  }
  return layout;
}

std::map<runner_id, script_prepare> seat_runners(const runner_offers& offers,
                                                 const script_layout& layout) {
  std::vector<std::pair<runner_id, int>> runners(layout.begin(), layout.end());
  std::ranges::stable_sort(runners, {},
                           [&](const auto& each) { return offers.at(each.first).node_rank; });
  std::vector<candidate> workers;
  std::vector<runner_id> homes;
  for (const auto& [id, count] : runners) {
    const auto& offer = offers.at(id);
    auto gpu = offer.gpus.begin();
    for (int seated = 0; seated < count; ++seated, gpu += offer.gpus_per_worker) {
      workers.push_back({std::ssize(homes),
                         offer.node,
                         offer.hosts ? "0.0.0.0" : offer.address,
                         {gpu, gpu + offer.gpus_per_worker}});
      homes.push_back(id);
    }
  }
  const bool fixed = offers.at(runners.back().first).node_rank >= 0;
  const auto seats = fixed ? seat_in_order(workers) : rank_workers(workers);

  script_prepare common{.is_full = fixed};
  for (const auto& place : seats) {
    const auto& offer = offers.at(homes.at(static_cast<size_t>(place.worker)));
    if (place.local_rank == 0)
      common.nodes.push_back({offer.node, offer.address, place.local_world_size});
  }
  std::map<runner_id, script_prepare> orders;
  for (const auto& place : seats)
    orders.try_emplace(homes.at(static_cast<size_t>(place.worker)), common)
        .first->second.seats.push_back(place);
  return orders;
}

} // namespace troupe
