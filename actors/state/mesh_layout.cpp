#include "actors/state/mesh_layout.hpp"

#include "base/errors.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace troupe {
namespace {

std::vector<int> deal_parts(const std::vector<int>& weights,
                            const std::vector<mesh_candidate>& ranks) {
  std::vector<int> sizes(weights.size());
  for (const auto& each : ranks)
    if (each.part != no_part)
      ++sizes.at(static_cast<size_t>(each.part));
  std::vector<int> parts;
  for (const auto& each : ranks) {
    if (parts.emplace_back(each.part) != no_part)
      continue;
    size_t neediest = 0;
    for (size_t part = 1; part < sizes.size(); ++part)
      if (sizes[part] * weights[neediest] < sizes[neediest] * weights[part])
        neediest = part;
    ++sizes[neediest];
    parts.back() = static_cast<int>(neediest);
  }
  return parts;
}

} // namespace

std::vector<mesh_seat> lay_out_mesh(const std::vector<int>& weights,
                                    const std::vector<mesh_candidate>& ranks) {
  struct part_crew {
    int size = 0;
    int first_holder = -1;
    bool has_newcomer = false;
    std::set<std::string> nodes;
  };
  const auto parts = deal_parts(weights, ranks);
  std::map<int, part_crew> crews;
  std::map<int, std::set<std::string>> model_group_nodes;
  std::vector<mesh_seat> seats;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    auto& crew = crews[parts[rank]];
    const int data_rank = crew.size++;
    if (ranks[rank].holder && crew.first_holder < 0)
      crew.first_holder = data_rank;
    crew.has_newcomer = crew.has_newcomer || !ranks[rank].holder;
    crew.nodes.insert(ranks[rank].node);
    model_group_nodes[data_rank].insert(ranks[rank].node);
    seats.push_back({.part = parts[rank], .data_rank = data_rank, .first_part = parts.front()});
  }
  invariant(crews.size() == weights.size(), "every part has a member");

  const int model_groups = std::ranges::min_element(crews, {}, [](const auto& each) {
                             return each.second.size;
                           })->second.size;
  const bool from_whole =
      std::ranges::count(ranks, no_part, &mesh_candidate::part) == std::ssize(ranks);
  for (auto& place : seats) {
    const auto& crew = crews.at(place.part);
    place.data_size = crew.size;
    place.model_groups = model_groups;
    place.data_group_on_one_node = crew.nodes.size() == 1;
    place.model_group_on_one_node = model_group_nodes.at(place.data_rank).size() == 1;
    place.from_whole = from_whole;
    place.source_data_rank = crew.has_newcomer && !from_whole ? crew.first_holder : -1;
  }
  return seats;
}

} // namespace troupe
