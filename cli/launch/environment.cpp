#include "cli/launch/environment.hpp"

#include "cli/launch/back_ends.hpp"
#include "cli/launch/macros.hpp"

namespace troupe {
namespace {

std::string visible_devices(const runner_plan& plan, const seat& place) {
  std::string list;
  for (int at = 0; at < std::ssize(place.node_gpus); ++at)
    if (!plan.own_gpus_only || std::ranges::count(place.own_gpus, at) > 0)
      list += (list.empty() ? "" : ",") + plan.gpu_ids.at(place.node_gpus[static_cast<size_t>(at)]);
  return list;
}

} // namespace

variables script_environment(const runner_plan& plan, const attempt_facts& attempt,
                             const seat& place, const std::filesystem::path& logs) {
  using std::to_string;
  variables all = {{"RANK", to_string(place.rank)},
                   {"WORLD_SIZE", to_string(place.world_size)},
                   {"LOCAL_RANK", to_string(plan.virtual_local_rank ? 0 : place.local_rank)},
                   {"LOCAL_WORLD_SIZE", to_string(place.local_world_size)},
                   {"NODE_RANK", to_string(place.node_rank)},
                   {"GROUP_RANK", to_string(place.node_rank)},
                   {"GROUP_WORLD_SIZE", to_string(attempt.ranks.nodes.size())},
                   {"ROLE_NAME", plan.role},
                   {"ROLE_RANK", to_string(place.rank)},
                   {"ROLE_WORLD_SIZE", to_string(place.world_size)},
                   {"MASTER_ADDR", attempt.ports.master_address},
                   {"MASTER_PORT", to_string(attempt.ports.master_port)},
                   {"TROUPE_ATTEMPT", to_string(attempt.ranks.attempt)},
                   {"TORCHELASTIC_RESTART_COUNT", to_string(attempt.ranks.restarts)},
                   {"TORCHELASTIC_MAX_RESTARTS", to_string(plan.job.terms.max_restarts)},
                   {"TORCHELASTIC_RUN_ID", plan.job.terms.run_id},
                   // So rank 0 serves the store, and each attempt has a fresh one.
                   {"TORCHELASTIC_USE_AGENT_STORE", "False"},
                   {"TORCHELASTIC_ERROR_FILE", logs / "error.json"},
                   {"TORCHELASTIC_SIGNALS_TO_HANDLE", plan.job.signal_names}};
  if (std::getenv("TORCH_NCCL_ASYNC_ERROR_HANDLING") == nullptr)
    all["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "1";
  if (std::getenv("OMP_NUM_THREADS") == nullptr && place.local_world_size > 1)
    all["OMP_NUM_THREADS"] = "1";
  if (plan.gpus_per_worker)
    all["CUDA_VISIBLE_DEVICES"] = visible_devices(plan, place);
  else if (plan.virtual_local_rank)
    all["CUDA_VISIBLE_DEVICES"] =
        plan.gpu_ids.empty() ? to_string(place.local_rank) : plan.gpu_ids.at(place.local_rank);
  // Left to themselves, Gloo and TensorPipe would tell their peers to connect to loopback.
  for (const auto* name : {"GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"})
    if (attempt.here.name_misleads && attempt.here.interface && std::getenv(name) == nullptr)
      all[name] = *attempt.here.interface;
  // The order in which nvidia-smi, and so `agent --gpus`, numbers them.
  if (!place.own_gpus.empty())
    all["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  all.merge(back_end_named(plan.job.terms.backend).environment(attempt, place));
  return all;
}

std::string tee_prefix(const runner_plan& plan, const seat& place) {
  const char* own = std::getenv("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
  return expand_macros(own != nullptr && *own != 0 ? own : "[${role_name}${local_rank}]:",
                       {{"rank", std::to_string(place.rank)},
                        {"local_rank", std::to_string(place.local_rank)},
                        {"role_name", plan.role}});
}

} // namespace troupe
