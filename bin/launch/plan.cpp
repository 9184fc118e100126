#include "bin/launch/plan.hpp"

#include "bin/cluster/addresses.hpp"
#include "bin/launch/script_command.hpp"
#include "config/errors.hpp"
#include "config/job_settings.hpp"
#include "config/text.hpp"
#include "config/values.hpp"
#include "net/endpoint.hpp"
#include "net/host_probe.hpp"

#include <fmt/format.h>

#include <csignal>
#include <random>
#include <sstream>

namespace troupe {
namespace {

setting flag_of(const invocation& given, const std::string& name) {
  return {.key = name, .value = given.text(name), .origin = "launch"};
}

std::vector<setting> parts_of(const setting& list, char separator) {
  std::vector<setting> parts;
  std::istringstream text(list.value);
  for (auto part = list; std::getline(text >> std::ws, part.value, separator);)
    parts.push_back(part);
  return parts;
}

void require_one_machine(const invocation& given) {
  const std::string limit = "launch runs on one machine, and joins no cluster";
  const auto nodes = parts_of(flag_of(given, "--nnodes"), ':');
  if (!nodes.empty()) {
    const auto least = as_integer(nodes.front(), 1, max_workers);
    const auto most = as_integer(nodes.back(), 1, max_workers);
    if (least > most || nodes.size() > 2)
      refuse_value(flag_of(given, "--nnodes"), "N, or MIN:MAX with MIN at most MAX");
    if (most > 1)
      throw input_error("--nnodes above 1 is not supported: " + limit);
  }
  if (given.has("--node-rank") && given.integer("--node-rank", 0, max_workers) != 0)
    throw input_error("--node-rank above 0 is not supported: " + limit);
  if (const char* named = std::getenv("TROUPE_SUPERVISOR"); named != nullptr && *named != 0)
    throw input_error("unset TROUPE_SUPERVISOR: " + limit);
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  if (tasks != nullptr && tasks != std::string("1") && nodes.empty() && !given.has("--standalone"))
    throw input_error(limit + "; for a separate job in each task of srun, add --standalone");
}

int count_workers(const invocation& given) {
  const auto wanted = flag_of(given, "--nproc-per-node");
  if (!given.has(wanted.key))
    return 1;
  if (is_word(wanted, "gpu") || is_word(wanted, "auto")) {
    const auto gpus = probe_gpus();
    if (!gpus.devices.empty())
      return static_cast<int>(gpus.devices.size());
    if (is_word(wanted, "gpu"))
      throw input_error("--nproc-per-node is gpu, but " +
                        (gpus.problem.empty() ? "no GPU is visible" : gpus.problem));
  }
  return is_word(wanted, "cpu") || is_word(wanted, "auto")
             ? probe_cpus()
             : static_cast<int>(as_integer(wanted, 1, max_workers));
}

void remark_unused(const invocation& given, std::initializer_list<const char*> flags,
                   const char* because) {
  for (const auto* flag : flags)
    if (given.has(flag))
      std::fprintf(stderr, "troupe: as in torchrun, %s is not used with %s\n", flag, because);
}

void choose_master(const invocation& given, launch_plan& plan) {
  for (const auto* flag : {"--local-addr", "--master-addr"})
    if (given.has(flag) && given.text(flag).empty())
      refuse_value(flag_of(given, flag), "a host's name or address");
  if (given.has("--local-addr"))
    plan.master_address = given.text("--local-addr");
  if (given.has("--standalone")) {
    remark_unused(
        given, {"--master-addr", "--master-port", "--rdzv-backend", "--rdzv-endpoint", "--rdzv-id"},
        "--standalone");
    std::random_device draw;
    plan.run_id = fmt::format("{:08x}{:08x}", draw(), draw());
    return;
  }
  if (given.has("--rdzv-id"))
    plan.run_id = given.text("--rdzv-id");
  const bool fixed = !given.has("--rdzv-backend") ||
                     as_choice(flag_of(given, "--rdzv-backend"), {"static", "c10d"}) == 0;
  const auto meeting = given.text("--rdzv-endpoint");
  if (!fixed || !meeting.empty())
    remark_unused(given, {"--master-addr", "--master-port"}, fixed ? "--rdzv-endpoint" : "c10d");
  if (!fixed) {
    // One node has nobody to meet, so the port stays unused.
    const bool has_port = meeting.find(':') != meeting.npos && !meeting.ends_with(']');
    if (!meeting.empty() && !is_this_host(has_port ? parse_endpoint(meeting).host : meeting))
      refuse_value(flag_of(given, "--rdzv-endpoint"), "on this machine");
  } else if (!meeting.empty()) {
    const auto master = parse_endpoint(meeting);
    plan.master_address = master.host;
    plan.master_port = master.port;
  } else {
    if (given.has("--master-addr"))
      plan.master_address = given.text("--master-addr");
    if (given.has("--master-port"))
      plan.master_port = static_cast<uint16_t>(given.integer("--master-port", 0, UINT16_MAX));
  }
}

void choose_signals(const invocation& given, launch_plan& plan) {
  constexpr std::array numbers = {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
  plan.ending_signals = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
  if (given.has("--signals-to-handle"))
    plan.signal_names = given.text("--signals-to-handle");
  for (const auto& name : parts_of(flag_of(given, "--signals-to-handle"), ','))
    plan.ending_signals.insert(numbers.at(
        as_choice(name, {"sigterm", "sigint", "sighup", "sigquit", "sigusr1", "sigusr2"})));
}

/// For each local rank: 1 stands for stdout, and 2 for stderr.
std::vector<int64_t> streams_by_rank(const setting& flag, int workers) {
  const bool for_all = !flag.value.empty() && flag.value.find(':') == std::string::npos;
  std::vector<int64_t> streams(static_cast<size_t>(workers), for_all ? as_integer(flag, 0, 3) : 0);
  if (for_all)
    return streams;
  for (const auto& entry : parts_of(flag, ',')) {
    const auto pair = parts_of(entry, ':');
    if (pair.size() != 2)
      refuse_value(flag, "0 to 3, or a list such as 0:1,1:2");
    if (const auto rank = as_integer(pair[0], 0, max_workers); rank < workers)
      streams[static_cast<size_t>(rank)] = as_integer(pair[1], 0, 3);
  }
  return streams;
}

void choose_routes(const invocation& given, launch_plan& plan) {
  const auto redirected = streams_by_rank(flag_of(given, "--redirects"), plan.workers);
  const auto teed = streams_by_rank(flag_of(given, "--tee"), plan.workers);
  std::set<size_t> filter;
  for (const auto& rank : parts_of(flag_of(given, "--local-ranks-filter"), ','))
    filter.insert(static_cast<size_t>(as_integer(rank, 0, max_workers)));
  for (size_t rank = 0; rank < teed.size(); ++rank) {
    const auto route = [&](int64_t bit) -> stream_route {
      const bool tee = (teed[rank] & bit) != 0;
      const bool to_file = tee || (redirected[rank] & bit) != 0;
      return {to_file, (tee || !to_file) && (filter.empty() || filter.contains(rank))};
    };
    plan.routes.push_back({route(1), route(2)});
  }
}

} // namespace

launch_plan plan_launch(const invocation& given) {
  require_one_machine(given);
  launch_plan plan{.workers = count_workers(given), .log_folder = given.text("--log-dir")};
  if (given.has("--max-restarts"))
    plan.max_restarts = static_cast<int>(given.integer("--max-restarts", 0, INT32_MAX - 1));
  if (given.has("--shutdown-timeout"))
    plan.grace = as_duration(flag_of(given, "--shutdown-timeout"), {});
  if (given.has("--backend"))
    plan.backend = static_cast<script_backend>(
        as_choice(flag_of(given, "--backend"), {"torch", "tensorflow"}));
  if (given.has("--role"))
    plan.role = given.text("--role");
  if (given.has("--start-method"))
    as_choice(flag_of(given, "--start-method"), {"spawn"});
  if (given.has("--monitor-interval"))
    as_number(flag_of(given, "--monitor-interval"), 0, any_finite);
  choose_master(given, plan);
  choose_signals(given, plan);
  choose_routes(given, plan);
  plan.command = script_command(given);
  if (given.has("--standby"))
    plan.standby_command = standby_command(given, plan.backend == script_backend::torch);
  return plan;
}

} // namespace troupe
