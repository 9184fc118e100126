#include "cli/launch/back_ends.hpp"

#include "cli/launch/horovod_store.hpp"

#include <nlohmann/json.hpp>

namespace troupe {
namespace {

variables tensorflow_environment(const attempt_facts& attempt, const seat& place) {
  if (attempt.ports.worker_endpoints.empty())
    return {};
  const nlohmann::json config{{"cluster", {{"worker", attempt.ports.worker_endpoints}}},
                              {"task", {{"type", "worker"}, {"index", place.rank}}}};
  return {{"TF_CONFIG", config.dump()}};
}

/// It becomes part of a URL.
std::string horovod_host(const script_prepare& ranks, size_t node) {
  const auto& name = ranks.nodes.at(node).name;
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '.';
  };
  return std::ranges::all_of(name, is_plain) ? name : "node_" + std::to_string(node);
}

std::shared_ptr<void> serve_horovod(unique_fd listener, const script_prepare& ranks) {
  std::map<std::string, int> members;
  for (size_t node = 0; node < ranks.nodes.size(); ++node) {
    for (int local_rank = 0; local_rank < ranks.nodes[node].workers; ++local_rank)
      for (const auto& scope : {std::string("global"), "local_" + horovod_host(ranks, node),
                                "cross_" + std::to_string(local_rank)})
        ++members[scope];
  }
  return serve_horovod_store(std::move(listener), std::move(members));
}

variables horovod_environment(const attempt_facts& attempt, const seat& place) {
  using std::to_string;
  const auto& nodes = attempt.ranks.nodes;
  const auto own = nodes.begin() + place.node_rank;
  const auto has_local_rank = [&](const auto& node) { return node.workers > place.local_rank; };
  variables all = {
      {"HOROVOD_HOSTNAME", horovod_host(attempt.ranks, static_cast<size_t>(place.node_rank))},
      {"HOROVOD_RANK", to_string(place.rank)},
      {"HOROVOD_SIZE", to_string(place.world_size)},
      {"HOROVOD_LOCAL_RANK", to_string(place.local_rank)},
      {"HOROVOD_LOCAL_SIZE", to_string(place.local_world_size)},
      {"HOROVOD_CROSS_RANK", to_string(std::count_if(nodes.begin(), own, has_local_rank))},
      {"HOROVOD_CROSS_SIZE", to_string(std::ranges::count_if(nodes, has_local_rank))},
      {"HOROVOD_GLOO_RENDEZVOUS_ADDR", attempt.ports.master_address},
      {"HOROVOD_GLOO_RENDEZVOUS_PORT", to_string(attempt.ports.master_port)},
      {"HOROVOD_CONTROLLER", "gloo"},
      {"HOROVOD_CPU_OPERATIONS", "gloo"}};
  const auto& interface = attempt.here.interface;
  for (const auto* name : {"HOROVOD_GLOO_IFACE", "NCCL_SOCKET_IFNAME"})
    if (interface && std::getenv(name) == nullptr)
      all[name] = *interface;
  return all;
}

} // namespace

const script_back_end& back_end_named(const std::string& name) {
  static const std::map<std::string, script_back_end> all = {
      {"torch", {.environment = [](const attempt_facts&, const seat&) { return variables(); }}},
      {"tensorflow", {.needs_worker_ports = true, .environment = tensorflow_environment}},
      {"horovod", {.serve = serve_horovod, .environment = horovod_environment}}};
  return all.at(name);
}

} // namespace troupe
