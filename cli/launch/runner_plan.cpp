#include "cli/launch/runner_plan.hpp"

#include "base/errors.hpp"
#include "base/host_probe.hpp"
#include "cli/launch/flag_values.hpp"
#include "cli/launch/script_command.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

constexpr int most_gpus_a_worker = 64;

bool counts_on_node(const setting& workers) {
  return is_word(workers, "gpu") || is_word(workers, "auto") || is_word(workers, "cpu");
}

int fixed_workers(const invocation& given) {
  return given.has("--nproc-per-node")
             ? static_cast<int>(given.integer("--nproc-per-node", 1, max_workers))
             : 1;
}

std::string why_no_gpu(const gpu_probe& gpus) {
  return gpus.problem.empty() ? "no GPU is visible" : gpus.problem;
}

int count_workers(const invocation& given, const runner_plan& plan) {
  const auto wanted = flag_of(given, "--nproc-per-node");
  if (!counts_on_node(wanted))
    return fixed_workers(given);
  if (is_word(wanted, "cpu"))
    return probe_cpus();
  const auto gpus = probe_gpus();
  const auto& offered = plan.job.offer.gpus; // By an agent.
  if (const auto count = offered.empty() ? gpus.devices.size() : offered.size(); count > 0)
    return std::max(static_cast<int>(count) / std::max(plan.gpus_per_worker.value_or(1), 1), 1);
  if (is_word(wanted, "gpu"))
    throw input_error("--nproc-per-node is gpu, but " + why_no_gpu(gpus));
  return probe_cpus();
}

void take_gpus(runner_plan& plan) {
  auto& offer = plan.job.offer;
  offer.gpus_per_worker = plan.gpus_per_worker.value_or(0);
  if (offer.gpus_per_worker == 0)
    return;
  gpu_probe found;
  if (plan.job.how == job_plan::way::agent) {
    // The agent shows this process those that are reserved, in order.
    const auto ids = parts_of({.value = std::getenv("CUDA_VISIBLE_DEVICES")}, ',');
    for (size_t at = 0; at < ids.size(); ++at)
      found.devices.push_back({offer.gpus.at(at), ids[at].value});
  } else {
    found = probe_gpus();
  }
  offer.gpus.clear();
  for (const auto& gpu : found.devices)
    plan.gpu_ids[gpu.index] = gpu.id;
  for (const auto& [index, id] : plan.gpu_ids)
    offer.gpus.push_back(index);
  offer.capacity = static_cast<int>(offer.gpus.size()) / offer.gpus_per_worker;
  if (offer.capacity < offer.workers)
    throw input_error(fmt::format(
        "--gpus-per-worker makes {} for this node, but {}", offer.workers * offer.gpus_per_worker,
        offer.gpus.empty() ? why_no_gpu(found) : fmt::format("it has {}", offer.gpus.size())));
}

stream_choice read_streams(const setting& flag) {
  if (!flag.value.empty() && flag.value.find(':') == std::string::npos)
    return {as_integer(flag, 0, 3)};
  stream_choice choice;
  for (const auto& entry : parts_of(flag, ',')) {
    const auto pair = parts_of(entry, ':');
    if (pair.size() != 2)
      refuse_value(flag, "0 to 3, or a list such as 0:1,1:2");
    choice.by_rank[as_integer(pair[0], 0, max_workers)] = as_integer(pair[1], 0, 3);
  }
  return choice;
}

std::string read_init_method(setting flag) {
  if (flag.value.ends_with("://"))
    flag.value.resize(flag.value.size() - 3);
  return as_choice(flag, {"env", "tcp"}) == 0 ? "env" : "tcp";
}

} // namespace

stream_route runner_plan::route_of(int local_rank, size_t stream) const {
  const auto names = [&](const stream_choice& choice) {
    const auto own = choice.by_rank.find(local_rank);
    return ((own != choice.by_rank.end() ? own->second : choice.for_all) >> stream & 1) != 0;
  };
  const bool to_file = names(teed) || names(redirected);
  return {to_file,
          (names(teed) || !to_file) && (shown_ranks.empty() || shown_ranks.contains(local_rank))};
}

runner_plan plan_runner(const invocation& given, job_plan job) {
  runner_plan plan{.job = std::move(job),
                   .standby = given.has("--standby"),
                   .own_gpus_only = given.has("--own-gpus-only"),
                   .redirected = read_streams(flag_of(given, "--redirects")),
                   .teed = read_streams(flag_of(given, "--tee"))};
  for (const auto& rank : parts_of(flag_of(given, "--local-ranks-filter"), ','))
    plan.shown_ranks.insert(as_integer(rank, 0, max_workers));
  if (given.has("--role"))
    plan.role = given.text("--role");
  if (given.has("--init-method"))
    plan.init_method = read_init_method(flag_of(given, "--init-method"));
  if (given.has("--gpus-per-worker"))
    plan.gpus_per_worker =
        static_cast<int>(given.integer("--gpus-per-worker", 0, most_gpus_a_worker));
  else if (plan.own_gpus_only)
    throw input_error("launch: --own-gpus-only needs --gpus-per-worker");
  if (!counts_on_node(flag_of(given, "--nproc-per-node")))
    fixed_workers(given);
  if (given.has("--start-method"))
    as_choice(flag_of(given, "--start-method"), {"spawn"});
  if (given.has("--monitor-interval"))
    as_number(flag_of(given, "--monitor-interval"), 0, any_finite);
  return plan;
}

int gpus_to_reserve(const invocation& given, const runner_plan& plan) {
  if (plan.gpus_per_worker.value_or(0) == 0)
    return 0;
  if (const auto workers = flag_of(given, "--nproc-per-node"); counts_on_node(workers))
    refuse_value(workers, "a number, for a cluster to reserve --gpus-per-worker");
  return fixed_workers(given) * *plan.gpus_per_worker;
}

void fit_to_this_node(const invocation& given, runner_plan& plan) {
  plan.job.offer.workers = count_workers(given, plan);
  take_gpus(plan);
  plan.command = script_command(given);
  if (plan.standby || !plan.init_method.empty())
    plan.waiting_command = waiting_command(given, plan.job.terms.backend == "torch");
}

} // namespace troupe
