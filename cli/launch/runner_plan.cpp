#include "cli/launch/runner_plan.hpp"

#include "base/errors.hpp"
#include "base/host_probe.hpp"
#include "base/run_program.hpp"
#include "base/text.hpp"
#include "cli/launch/console_output.hpp"
#include "cli/launch/flag_values.hpp"
#include "cli/launch/script_command.hpp"
#include "cli/session/users_setup.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

constexpr int most_gpus_a_worker = 64;

bool counts_on_node(const setting& workers) {
  return !workers.value.empty() &&
         std::ranges::all_of(workers.value, [](unsigned char c) { return std::isalpha(c) != 0; });
}

int fixed_workers(const invocation& given) {
  return given.has("--nproc-per-node")
             ? static_cast<int>(given.integer("--nproc-per-node", 1, max_workers))
             : 1;
}

std::string why_no_gpu(const gpu_probe& gpus) {
  return gpus.problem.empty() ? "no GPU is visible" : gpus.problem;
}

/// Asking torch takes seconds.
bool may_have_other_accelerator() {
  std::error_code ignored;
  return std::ranges::any_of(
      std::array{"/dev/kfd", "/dev/dri", "/dev/accel", "/dev/davinci0"},
      [&](const char* file) { return std::filesystem::exists(file, ignored); });
}

/// How many devices `torch.MODULE` has; 0 if there is no such module, or no torch.
int count_with_torch(const std::string& module) {
  const auto code = fmt::format("import torch; print('', torch.{}.device_count())", module);
  const auto asked = run_to_end({users_python(), "-c", code}, "", std::chrono::minutes(5));
  int count = 0;
  std::istringstream(asked.out.substr(asked.out.rfind(' ') + 1)) >> count;
  return asked.status == 0 ? count : 0;
}

int count_workers(const invocation& given, const runner_plan& plan) {
  const auto wanted = flag_of(given, "--nproc-per-node");
  if (!counts_on_node(wanted))
    return fixed_workers(given);
  if (is_word(wanted, "cpu"))
    return probe_cpus();
  if (!is_word(wanted, "gpu") && !is_word(wanted, "auto")) {
    if (const int count = count_with_torch(wanted.value); count > 0)
      return count;
    refuse_value(wanted, "a number, cpu, gpu, auto, or a kind of device that torch finds here");
  }
  const auto gpus = probe_gpus();
  const auto& offered = plan.job.offer.gpus; // By an agent.
  if (const auto count = offered.empty() ? gpus.devices.size() : offered.size(); count > 0)
    return std::max(static_cast<int>(count) / std::max(plan.gpus_per_worker.value_or(1), 1), 1);
  if (may_have_other_accelerator())
    if (const int count = count_with_torch(is_word(wanted, "gpu") ? "cuda" : "accelerator");
        count > 0)
      return count;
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

/// Without `--gpus-per-worker`, each worker gets one of the GPUs that this process sees.
void deal_visible_gpus(runner_plan& plan) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr)
    return;
  auto& offer = plan.job.offer;
  plan.gpu_ids = {{0, ""}};
  for (int at = 0; const auto& id : parts_of({.value = visible}, ','))
    plan.gpu_ids[at++] = id.value;
  offer.capacity = static_cast<int>(plan.gpu_ids.size());
  if (offer.capacity < offer.workers)
    throw input_error(
        fmt::format("--virtual-local-rank needs {} GPUs, but CUDA_VISIBLE_DEVICES is {}",
                    offer.workers, in_quotes(visible)));
}

/// Two commas stand for one that is part of a text.
std::vector<std::string> read_texts(const invocation& given, const std::string& flag) {
  if (!given.has(flag))
    return {};
  const auto list = given.text(flag);
  std::vector<std::string> texts(1);
  for (size_t at = 0; at < list.size(); ++at) {
    if (list.compare(at, 2, ",,") == 0)
      texts.back() += list[at++];
    else if (list[at] == ',')
      texts.emplace_back();
    else
      texts.back() += list[at];
  }
  return texts;
}

/// These only tune torchrun, or name its plug-ins, so the script runs the same without them.
void remark_on_idle_flags(const invocation& given) {
  static const std::map<std::string, std::set<std::string>> met = {
      {"--numa-binding", {}},
      {"--logs-specs", {"default"}},
      {"--event-log-handler", {"null", "dynamic_rendezvous", "console"}}};
  for (const auto& [flag, values] : met)
    if (given.has(flag) && !values.contains(given.text(flag)))
      say(flag + "=" + printable(given.text(flag)) + " has no effect here");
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
                   .virtual_local_rank = given.has("--virtual-local-rank"),
                   .redirected = read_streams(flag_of(given, "--redirects")),
                   .teed = read_streams(flag_of(given, "--tee")),
                   .duplicated = {read_texts(given, "--duplicate-stdout-filters"),
                                  read_texts(given, "--duplicate-stderr-filters")},
                   .prints_events = given.text("--event-log-handler") == "console"};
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
  plan.own_gpus_only = plan.own_gpus_only || plan.virtual_local_rank;
  remark_on_idle_flags(given);
  if (!counts_on_node(flag_of(given, "--nproc-per-node")))
    fixed_workers(given);
  if (given.has("--start-method"))
    as_choice(flag_of(given, "--start-method"), {"spawn", "fork", "forkserver"});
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
  if (plan.virtual_local_rank && !plan.gpus_per_worker)
    deal_visible_gpus(plan);
  plan.command = script_command(given);
  if (plan.standby || !plan.init_method.empty())
    plan.waiting_command = waiting_command(given, plan.job.terms.backend == "torch");
}

} // namespace troupe
