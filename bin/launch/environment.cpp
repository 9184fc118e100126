#include "bin/launch/environment.hpp"

#include "net/endpoint.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <nlohmann/json.hpp>

namespace troupe {
namespace {

std::string tensorflow_config(const launch_plan& plan, const attempt_facts& attempt, int rank) {
  auto workers = nlohmann::json::array();
  for (const auto port : attempt.worker_ports)
    workers.push_back(to_string(endpoint{plan.master_address, port}));
  return nlohmann::json{{"cluster", {{"worker", workers}}},
                        {"task", {{"type", "worker"}, {"index", rank}}}}
      .dump();
}

} // namespace

int ports_for_workers(const launch_plan& plan) {
  return plan.backend == script_backend::tensorflow && plan.workers > 1 ? plan.workers : 0;
}

std::map<std::string, std::string> script_environment(const launch_plan& plan,
                                                      const attempt_facts& attempt,
                                                      const seat& place,
                                                      const std::filesystem::path& logs) {
  using std::to_string;
  std::map<std::string, std::string> variables = {
      {"RANK", to_string(place.rank)},
      {"WORLD_SIZE", to_string(place.world_size)},
      {"LOCAL_RANK", to_string(place.local_rank)},
      {"LOCAL_WORLD_SIZE", to_string(place.local_world_size)},
      {"NODE_RANK", to_string(place.node_rank)},
      {"GROUP_RANK", to_string(place.node_rank)},
      {"GROUP_WORLD_SIZE", to_string(place.world_size / place.local_world_size)},
      {"ROLE_NAME", plan.role},
      {"ROLE_RANK", to_string(place.rank)},
      {"ROLE_WORLD_SIZE", to_string(place.world_size)},
      {"MASTER_ADDR", plan.master_address},
      {"MASTER_PORT", to_string(attempt.master_port)},
      {"TORCHELASTIC_RESTART_COUNT", to_string(attempt.restarts)},
      {"TORCHELASTIC_MAX_RESTARTS", to_string(plan.max_restarts)},
      {"TORCHELASTIC_RUN_ID", plan.run_id},
      // So rank 0 serves the store, and each attempt has a fresh one.
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},
      {"TORCHELASTIC_ERROR_FILE", logs / "error.json"},
      {"TORCHELASTIC_SIGNALS_TO_HANDLE", plan.signal_names}};
  if (std::getenv("TORCH_NCCL_ASYNC_ERROR_HANDLING") == nullptr)
    variables["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "1";
  if (std::getenv("OMP_NUM_THREADS") == nullptr && place.local_world_size > 1)
    variables["OMP_NUM_THREADS"] = "1";
  if (!attempt.worker_ports.empty())
    variables["TF_CONFIG"] = tensorflow_config(plan, attempt, place.rank);
  return variables;
}

std::string tee_prefix(const launch_plan& plan, const seat& place) {
  const char* own = std::getenv("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
  std::string prefix = own != nullptr && *own != 0 ? own : "[${role_name}${local_rank}]:";
  boost::replace_all(prefix, "${rank}", std::to_string(place.rank));
  boost::replace_all(prefix, "${local_rank}", std::to_string(place.local_rank));
  boost::replace_all(prefix, "${role_name}", plan.role);
  return prefix;
}

} // namespace troupe
