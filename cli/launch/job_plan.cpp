#include "cli/launch/job_plan.hpp"

#include "actors/protocol/worker_identity.hpp"
#include "base/errors.hpp"
#include "base/host_probe.hpp"
#include "base/text.hpp"
#include "cli/cluster/addresses.hpp"
#include "cli/launch/console_output.hpp"
#include "cli/launch/flag_values.hpp"
#include "cli/launch/rendezvous_conf.hpp"
#include "cli/launch/script_runner.hpp"
#include "cli/session/discovery.hpp"

#include <fmt/format.h>

#include <csignal>
#include <cstring>
#include <random>
#include <unistd.h>

namespace troupe {
namespace {

using flag_names = std::initializer_list<const char*>;
using way = job_plan::way;

constexpr uint16_t static_port = 29500;
constexpr uint16_t c10d_port = 29400;

/// The flags by which nodes that are started one by one find each other.
constexpr flag_names meeting_flags = {"--standalone",  "--node-rank",     "--master-addr",
                                      "--master-port", "--rdzv-endpoint", "--rdzv-backend",
                                      "--local-addr"};

const char* first_given(const invocation& given, flag_names flags) {
  const auto* found = std::ranges::find_if(flags, [&](auto* flag) { return given.has(flag); });
  return found == flags.end() ? nullptr : *found;
}

void remark_unused(const invocation& given, flag_names flags, const char* because) {
  for (const auto* flag : flags)
    if (given.has(flag))
      std::fprintf(stderr, "troupe: as in torchrun, %s is not used with %s\n", flag, because);
}

void read_node_counts(const invocation& given, script_terms& terms) {
  if (!given.has("--nnodes"))
    return;
  const auto nodes = parts_of(flag_of(given, "--nnodes"), ':');
  if (!nodes.empty()) {
    terms.min_nodes = static_cast<int>(as_integer(nodes.front(), 1, max_workers));
    terms.max_nodes = static_cast<int>(as_integer(nodes.back(), 1, max_workers));
  }
  if (nodes.empty() || nodes.size() > 2 || terms.min_nodes > terms.max_nodes)
    refuse_value(flag_of(given, "--nnodes"), "N, or MIN:MAX with MIN at most MAX");
}

script_terms read_terms(const invocation& given) {
  script_terms terms{.name = std::filesystem::path(given.text("SCRIPT")).filename(),
                     .log_folder = given.text("--log-dir")};
  read_node_counts(given, terms);
  if (given.has("--rdzv-id"))
    terms.run_id = given.text("--rdzv-id");
  if (given.has("--max-restarts"))
    terms.max_restarts = static_cast<int>(given.integer("--max-restarts", 0, INT32_MAX - 1));
  if (given.has("--shutdown-timeout"))
    terms.grace_ms = as_duration(flag_of(given, "--shutdown-timeout"), {}).count();
  const std::vector<std::string> backends = {"torch", "tensorflow", "horovod"};
  if (given.has("--backend"))
    terms.backend = backends[as_choice(flag_of(given, "--backend"), backends)];
  return terms;
}

/// 0 unless it is one that this program can pass on.
int signal_named(const setting& name) {
  for (int number = 1; number < SIGRTMIN; ++number)
    if (const char* word = ::sigabbrev_np(number);
        word != nullptr &&
        ::strcasecmp(name.value.c_str(), (std::string("SIG") + word).c_str()) == 0)
      return std::set{SIGKILL, SIGSTOP, SIGCHLD, SIGPIPE, wake_signal}.contains(number) ? 0
                                                                                        : number;
  return 0;
}

void choose_signals(const invocation& given, job_plan& plan) {
  plan.ending_signals = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
  if (given.has("--signals-to-handle"))
    plan.signal_names = given.text("--signals-to-handle");
  for (const auto& name : parts_of(flag_of(given, "--signals-to-handle"), ',')) {
    if (const int number = signal_named(name))
      plan.ending_signals.insert(number);
    else
      say("--signals-to-handle: " + in_quotes(name.value) + " is no signal that can be handled");
  }
}

void serve_agent(job_plan& plan) {
  const auto identity = own_identity(runner_variable);
  ::unsetenv(runner_variable);
  const std::string folder = std::getenv("PWD");
  if (::chdir(folder.c_str()) != 0)
    throw input_error(fmt::format("cannot enter the folder {}: {}", printable(folder),
                                  std::generic_category().message(errno)));
  plan.how = way::agent;
  plan.meeting = parse_endpoint(identity.supervisor);
  plan.job = identity.group;
  plan.offer = {.worker = identity.worker,
                .node = identity.node,
                .address = identity.address,
                .gpus = identity.gpus};
}

/// Each task is a runner, and those of one machine count as one node.
void meet_through_slurm(const invocation& given, const slurm_task& me, job_plan& plan) {
  if (given.has("--nnodes") &&
      (std::ssize(me.nodes) < plan.terms.min_nodes || std::ssize(me.nodes) > plan.terms.max_nodes))
    refuse_value(flag_of(given, "--nnodes"),
                 fmt::format("this step's number of nodes, {}, or be left out", me.nodes.size()));
  if (me.local_tasks > 1 && given.has("--gpus-per-worker"))
    throw input_error("--gpus-per-worker needs one task a node; give srun --ntasks-per-node=1");
  plan.how = way::slurm;
  plan.task = me;
  plan.terms.min_nodes = plan.terms.max_nodes = me.tasks;
  plan.offer.node = me.nodes.at(static_cast<size_t>(me.node));
  plan.offer.shares_node = true;
  plan.offer.node_rank = me.task;
}

endpoint read_meeting_point(const invocation& given, bool fixed) {
  auto text = given.text("--rdzv-endpoint");
  if (!fixed || !text.empty())
    remark_unused(given, {"--master-addr", "--master-port"}, fixed ? "--rdzv-endpoint" : "c10d");
  if (text.find(':') != text.npos && !text.ends_with(']'))
    return read_endpoint("--rdzv-endpoint", text);
  if (!text.empty())
    return {read_endpoint("--rdzv-endpoint", text + ":0").host};
  if (!fixed)
    return {"127.0.0.1"};
  if (given.has("--master-addr") && given.text("--master-addr").empty())
    refuse_value(flag_of(given, "--master-addr"), "a host's name or address");
  const auto host = given.has("--master-addr") ? given.text("--master-addr") : "127.0.0.1";
  return {host.starts_with('[') ? read_endpoint("--master-addr", host + ":0").host : host,
          static_cast<uint16_t>(
              given.has("--master-port") ? given.integer("--master-port", 0, UINT16_MAX) : 0)};
}

void meet_at_endpoint(const invocation& given, job_plan& plan) {
  const auto backend = flag_of(given, "--rdzv-backend");
  if (plan.terms.max_nodes == 1 && (backend.value == "etcd" || backend.value == "etcd-v2"))
    return;
  const bool fixed = !given.has("--rdzv-backend") || as_choice(backend, {"static", "c10d"}) == 0;
  if (!fixed && rendezvous_conf(given).meets_in_file()) {
    plan.meeting_file = given.text("--rdzv-endpoint");
    if (plan.terms.max_nodes > 1 && !plan.meeting_file.empty())
      plan.how = way::endpoint;
    else if (plan.terms.min_nodes > 1)
      throw input_error("launch: store_type=file needs a file that all nodes share; name it with "
                        "--rdzv-endpoint");
    return;
  }
  const auto point = read_meeting_point(given, fixed);
  if (!fixed)
    remark_unused(given, {"--node-rank"}, "c10d");
  const auto rank = fixed && given.has("--node-rank")
                        ? given.integer("--node-rank", 0, plan.terms.max_nodes - 1)
                        : 0;
  if (plan.terms.max_nodes == 1 && (fixed || is_this_host(point.host))) {
    // One node has nobody to meet, so the port is the script's or stays unused.
    if (fixed &&
        (plan.offer.address.empty() || first_given(given, {"--master-addr", "--rdzv-endpoint"})))
      plan.offer.address = point.host;
    plan.master_port = fixed ? point.port : 0;
    return;
  }
  plan.how = way::endpoint;
  plan.is_static = fixed;
  plan.meeting = {point.host, point.port != 0 ? point.port : fixed ? static_port : c10d_port};
  // An endpoint with no rank is what is left when --rdzv-backend=c10d is forgotten.
  if (fixed && (given.has("--node-rank") || !given.has("--rdzv-endpoint"))) {
    plan.offer.node_rank = static_cast<int>(rank);
    plan.hosts = rank == 0;
  }
}

void stand_alone(const invocation& given, job_plan& plan) {
  if (plan.terms.min_nodes > 1)
    throw input_error("--standalone runs on one node, but --nnodes asks for more");
  remark_unused(given,
                {"--node-rank", "--master-addr", "--master-port", "--rdzv-backend",
                 "--rdzv-endpoint", "--rdzv-id"},
                "--standalone");
  std::random_device draw;
  plan.terms.run_id = fmt::format("{:08x}{:08x}", draw(), draw());
  plan.terms.max_nodes = 1;
}

void choose_way(const invocation& given, bool in_console, job_plan& plan) {
  // What the command line says wins over TROUPE_SUPERVISOR.
  const auto* meeting_flag = first_given(given, meeting_flags);
  const auto choice = read_cluster_choice(given, meeting_flag == nullptr);
  plan.settings = choice.plan.settings;
  plan.offer = {.node = host_name(), .address = given.text("--local-addr")};
  if (choice.supervisor || in_console) {
    if (meeting_flag != nullptr)
      throw input_error(fmt::format("launch: {} has no use where a running cluster chooses the "
                                    "nodes; leave it out",
                                    meeting_flag));
    plan.how = way::submit;
    plan.meeting = choice.supervisor.value_or(endpoint{});
    plan.terms.join_ms = 0;
  } else if (given.has("--detach")) {
    throw input_error("launch: --detach needs a running cluster; name one with --supervisor");
  } else if (given.has("--standalone")) {
    stand_alone(given, plan);
  } else if (const auto task =
                 first_given(given, {"--master-addr", "--rdzv-endpoint", "--node-rank"})
                     ? std::nullopt
                     : read_slurm_task(std::getenv);
             task && task->tasks > 1) {
    if (const auto* unused = first_given(given, {"--master-port", "--rdzv-backend"}))
      throw input_error(fmt::format("launch: under srun, {} needs --master-addr or "
                                    "--rdzv-endpoint; or leave it out",
                                    unused));
    meet_through_slurm(given, *task, plan);
  } else {
    meet_at_endpoint(given, plan);
  }
  if (plan.how == way::alone && plan.offer.address.empty())
    plan.offer.address = "127.0.0.1";
}

} // namespace

job_plan plan_job(const invocation& given, bool in_console) {
  job_plan plan{.terms = read_terms(given)};
  choose_signals(given, plan);
  if (std::getenv(runner_variable) != nullptr)
    serve_agent(plan);
  else
    choose_way(given, in_console, plan);
  rendezvous_conf(given).apply_to(plan);
  return plan;
}

} // namespace troupe
