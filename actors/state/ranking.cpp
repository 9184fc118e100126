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
  std::map<std::tuple<address_order, std::string, std::set<int>, worker_id>, candidate> sorted;
  for (const auto& each : workers)
    sorted[{order_of(each.address), each.node, {each.gpus.begin(), each.gpus.end()}, each.worker}] =
        each;
  std::vector<candidate> ordered;
  ordered.reserve(sorted.size());
  for (auto& [key, each] : sorted)
    ordered.push_back(std::move(each));
  return seat_in_order(ordered);
}

std::vector<seat> seat_in_order(const std::vector<candidate>& workers) {
  struct node_share {
    int rank = 0;
    int workers = 0;
    int seated = 0;
    std::set<int> gpus;
  };
  std::map<std::string, node_share> nodes;
  for (const auto& each : workers) {
    auto& node =
        nodes.try_emplace(each.node, node_share{static_cast<int>(nodes.size())}).first->second;
    ++node.workers;
    node.gpus.insert(each.gpus.begin(), each.gpus.end());
  }

  std::vector<seat> seats;
  for (const auto& each : workers) {
    auto& node = nodes.at(each.node);
    seat next{.worker = each.worker,
              .rank = static_cast<int>(seats.size()),
              .world_size = static_cast<int>(workers.size()),
              .node_rank = node.rank,
              .local_rank = node.seated++,
              .local_world_size = node.workers,
              .node_gpus = {node.gpus.begin(), node.gpus.end()}};
    for (const int gpu : std::set(each.gpus.begin(), each.gpus.end()))
      next.own_gpus.push_back(
          static_cast<int>(std::distance(node.gpus.begin(), node.gpus.find(gpu))));
    seats.push_back(std::move(next));
  }
  return seats;
}

backend default_backend(const std::vector<seat>& seats, bool cuda) {
  const bool one_node = seats.front().local_world_size == seats.front().world_size;
  return cuda ? backend::nccl : one_node ? backend::shared_memory : backend::tcp;
}

} // namespace troupe
