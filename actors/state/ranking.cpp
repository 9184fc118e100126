#include "actors/state/ranking.hpp"

#include <algorithm>
#include <arpa/inet.h>
#include <array>
#include <map>
#include <set>
#include <tuple>

namespace troupe {
namespace {

/// IPv4 addresses sort first, then IPv6, then whatever is neither.
using address_order = std::pair<int, std::array<unsigned char, 16>>;

address_order order_of(const std::string& address) {
  address_order order{};
  if (::inet_pton(AF_INET, address.c_str(), order.second.data()) != 1)
    order.first = ::inet_pton(AF_INET6, address.c_str(), order.second.data()) == 1 ? 1 : 2;
  return order;
}

} // namespace

std::vector<seat> rank_workers(const std::vector<candidate>& workers) {
  using worker_order = std::pair<std::set<int>, worker_id>;
  std::map<std::pair<address_order, std::string>, std::set<worker_order>> nodes;
  for (const auto& each : workers)
    nodes[{order_of(each.address), each.node}].insert(
        {{each.gpus.begin(), each.gpus.end()}, each.worker});

  std::vector<seat> seats;
  int node_rank = 0;
  for (const auto& [node, locals] : nodes) {
    std::set<int> all_gpus;
    for (const auto& [gpus, worker] : locals)
      all_gpus.insert(gpus.begin(), gpus.end());
    int local_rank = 0;
    for (const auto& [gpus, worker] : locals) {
      seat next{.worker = worker,
                .rank = static_cast<int>(seats.size()),
                .world_size = static_cast<int>(workers.size()),
                .node_rank = node_rank,
                .local_rank = local_rank++,
                .local_world_size = static_cast<int>(locals.size()),
                .node_gpus = {all_gpus.begin(), all_gpus.end()}};
      for (const int gpu : gpus)
        next.own_gpus.push_back(
            static_cast<int>(std::distance(all_gpus.begin(), all_gpus.find(gpu))));
      seats.push_back(std::move(next));
    }
    ++node_rank;
  }
  return seats;
}

} // namespace troupe
