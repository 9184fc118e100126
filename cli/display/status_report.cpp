#include "cli/display/status_report.hpp"

#include "actors/state/pool.hpp"
#include "base/text.hpp"
#include "cli/display/json_line.hpp"
#include "cli/display/layout.hpp"
#include "cli/display/progress.hpp"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace troupe {
namespace {

using ordered_json = nlohmann::ordered_json;
using rows = std::vector<std::vector<std::string>>;

constexpr int status_version = 1;

double units(milli amount) {
  return static_cast<double>(amount) / 1000;
}

milli gpus_of(const node_status& node) {
  return std::ssize(node.gpus) * 1000;
}

std::string or_dash(const std::string& text) {
  return text.empty() ? "-" : text;
}

std::string number_from(int least, int number) {
  return number >= least ? std::to_string(number) : "-";
}

std::string node_table(const std::vector<node_status>& nodes) {
  rows all{{"NODE", "ADDRESS", "STATE", "FREE CPUS", "FREE GPUS", "WORKERS", "FREE RESOURCES"}};
  for (const auto& node : nodes) {
    std::string resources;
    for (const auto& [name, amount] : node.resources)
      resources += fmt::format(
          "{}={}/{} ", name,
          units(node.free_resources.contains(name) ? node.free_resources.at(name) : amount),
          units(amount));
    all.push_back({node.name, node.address, node.silent ? "silent" : "up",
                   fmt::format("{}/{}", units(node.free_cpus), units(node.cpus)),
                   fmt::format("{}/{}", units(node.free_gpus), units(gpus_of(node))) +
                       (node.failed_gpus.empty() ? "" : ", failed: " + list_of(node.failed_gpus)),
                   fmt::format("{} busy, {} idle", node.busy_workers, node.idle_pids.size()),
                   or_dash(resources)});
  }
  return table(all);
}

std::string job_table(const std::vector<job_status>& jobs) {
  rows all{{"JOB", "MODEL", "STATE", "WORKERS", "STEP", "LOSS", "REASON"}};
  for (const auto& job : jobs)
    all.push_back(
        {std::to_string(job.id), job.model, name_of(job.state),
         has_ended(job.state) ? "-" : fmt::format("{}/{}", job.world_size, job.wanted_workers),
         job.is_script ? "-" : step_text(job.progress),
         job.progress.step > 0 ? loss_text(job.progress.loss.value()) : "-",
         or_dash(reason_line(job))});
  return table(all);
}

std::string group_table(const std::vector<group_status>& groups) {
  rows all{{"GROUP", "PROGRAM", "DRIVER", "WORKERS", "EACH RESERVES", "REASON"}};
  for (const auto& group : groups)
    all.push_back({std::to_string(group.id), group.program.substr(group.program.rfind('/') + 1),
                   group.driver,
                   fmt::format("{}/{}",
                               std::ranges::count(group.members, member_state::running,
                                                  &member_status::state),
                               group.wanted_workers),
                   format_amounts(group.cpus, group.gpus, group.resources), or_dash(group.reason)});
  return table(all);
}

std::string member_table(const std::vector<member_status>& members,
                         const std::vector<member_flag>& flags = {}) {
  rows all{{"RANK", "WORKER", "PID", "NODE", "NODE RANK", "LOCAL RANK", "GPUS", "STATE"}};
  for (const auto& member : members)
    all.push_back({number_from(0, member.rank), std::to_string(member.worker),
                   number_from(1, member.pid), member.node, number_from(0, member.node_rank),
                   number_from(0, member.local_rank), or_dash(list_of(member.gpus)),
                   name_of(member.state)});
  for (size_t at = 0; at < flags.size(); ++at)
    if (auto& state = all[at + 1].back(); !flags[at].text.empty() && flags[at].text != state)
      state += ", " + flags[at].text;
  if (!members.empty() && members.front().quiet_ms >= 0) {
    all.front().emplace_back("NO OUTPUT FOR");
    for (size_t at = 0; at < members.size(); ++at)
      all[at + 1].push_back(time_text(std::floor(units(members[at].quiet_ms))));
  }
  return table(all);
}

ordered_json json_of(const std::map<std::string, milli>& amounts) {
  auto all = ordered_json::object();
  for (const auto& [name, amount] : amounts)
    all[name] = units(amount);
  return all;
}

/// Null until the worker has reported.
ordered_json json_of(const rank_vitals& vitals) {
  if (vitals.doing == activity::unknown)
    return nullptr;
  return {{"step", vitals.step},
          {"activity", name_of(vitals.doing)},
          {"data_seconds", vitals.data_seconds.value()},
          {"compute_seconds", vitals.compute_seconds.value()},
          {"waiting_seconds", vitals.waiting_seconds.value()},
          {"resident_bytes", vitals.resident_bytes},
          {"gpu_bytes", vitals.device_bytes},
          {"slow", vitals.slowdown.value() > 0}};
}

ordered_json json_of(const job_history& history) {
  auto changes = ordered_json::array();
  for (const auto& change : history.changes)
    changes.push_back({{"time", change.time.value()},
                       {"generation", change.generation},
                       {"step", change.step},
                       {"world_size", change.world_size},
                       {"cause", change.cause},
                       {"cost_ms", change.cost_ms.value()}});
  auto scalars = ordered_json::object();
  for (const auto& each : history.scalars)
    scalars[each.name] = each.value.value();
  return {{"elapsed_seconds", history.elapsed_seconds.value()},
          {"useful_seconds", history.useful_seconds.value()},
          {"stalled_seconds", history.stalled_seconds.value()},
          {"regroups", history.regroups},
          {"lost_workers", history.lost_workers},
          {"checkpoint_step",
           history.checkpoint_step < 0 ? ordered_json() : ordered_json(history.checkpoint_step)},
          {"changes", changes},
          {"scalars", scalars}};
}

ordered_json json_of(const std::vector<member_status>& members) {
  auto workers = ordered_json::array();
  for (const auto& member : members)
    workers.push_back(
        {{"worker", member.worker},
         {"pid", member.pid},
         {"node", member.node},
         {"state", name_of(member.state)},
         {"rank", member.rank},
         {"node_rank", member.node_rank},
         {"local_rank", member.local_rank},
         {"local_world_size", member.local_world_size},
         {"gpus", member.gpus},
         {"part", member.part < 0 ? ordered_json() : ordered_json(member.part)},
         {"quiet_seconds",
          member.quiet_ms < 0 ? ordered_json() : ordered_json(units(member.quiet_ms))},
         {"vitals", json_of(member.vitals)}});
  return workers;
}

ordered_json json_of(const group_status& group) {
  return {{"id", group.id},
          {"program", group.program},
          {"driver", group.driver},
          {"reason", group.reason},
          {"wanted_workers", group.wanted_workers},
          {"cpus", units(group.cpus)},
          {"gpus", units(group.gpus)},
          {"resources", json_of(group.resources)},
          {"workers", json_of(group.members)}};
}

ordered_json json_of(const job_status& job) {
  const auto& progress = job.progress;
  return {{"id", job.id},
          {"model", job.model},
          {"script", job.is_script},
          {"restarts", job.restarts},
          {"out", job.out},
          {"state", name_of(job.state)},
          {"reason", job.reason},
          {"generation", job.generation},
          {"backend", job.backend},
          {"wanted_workers", job.wanted_workers},
          {"world_size", job.world_size},
          {"step", progress.step},
          {"total_steps", progress.total_steps == endless_steps
                              ? ordered_json()
                              : ordered_json(progress.total_steps)},
          {"skipped_steps", progress.skipped_steps},
          {"loss", progress.step > 0 ? ordered_json(progress.loss.value()) : ordered_json()},
          {"samples_per_second", progress.samples_per_second.value()},
          {"steps_per_second", progress.steps_per_second.value()},
          {"history", json_of(job.history)},
          {"workers", json_of(job.members)}};
}

ordered_json json_of(const node_status& node) {
  return {{"name", node.name},
          {"address", node.address},
          {"silent", node.silent},
          {"cpus", units(node.cpus)},
          {"free_cpus", units(node.free_cpus)},
          {"gpus", node.gpus},
          {"free_gpus", units(node.free_gpus)},
          {"failed_gpus", node.failed_gpus},
          {"resources", json_of(node.resources)},
          {"free_resources", json_of(node.free_resources)},
          {"busy_workers", node.busy_workers},
          {"idle_pids", node.idle_pids}};
}

std::string with_version(const ordered_json& fields) {
  ordered_json all{{"version", status_version}};
  all.update(fields);
  return json_line(all);
}

} // namespace

std::string status_text(const cluster_status& cluster, const command_style& typed) {
  auto text =
      "supervisor " + printable(cluster.supervisor) +
      (cluster.metrics.empty() ? ""
                               : ", metrics at http://" + printable(cluster.metrics) + "/metrics") +
      "\n\n";
  // Launchers that were started by hand are no nodes of the cluster, and need none.
  if (!cluster.nodes.empty())
    text += node_table(cluster.nodes) + "\n";
  else if (std::ranges::none_of(cluster.jobs, &job_status::is_script))
    text += "No node has joined: start one with `troupe agent`.\n\n";
  text += cluster.jobs.empty() ? "No jobs.\n" : job_table(cluster.jobs);
  const auto running = [](const job_status& job) { return !has_ended(job.state); };
  for (const auto& job : cluster.jobs)
    if (const auto cure = remedy_for(job, typed); cure && running(job))
      text +=
          printable(fmt::format("for job {}, try: {}  ({})", job.id, cure->command, cure->effect)) +
          "\n";
  if (std::ranges::count_if(cluster.jobs, running) == 1)
    if (const auto& job = *std::ranges::find_if(cluster.jobs, running); !job.members.empty())
      text += "\n" + member_table(job.members, member_flags(job));
  if (!cluster.groups.empty())
    text += "\n" + group_table(cluster.groups);
  if (cluster.groups.size() == 1 && !cluster.groups.front().members.empty())
    text += "\n" + member_table(cluster.groups.front().members);
  return text;
}

std::string status_text(const job_status& job, const command_style& typed) {
  rows facts{{"job", fmt::format("{} ({})", job.id, job.model)}, {"state", state_sentence(job)}};
  if (const auto slow = slowness_sentence(job); !slow.empty())
    facts.push_back({"slow", slow});
  if (const auto cure = remedy_for(job, typed))
    facts.push_back({"try", cure->command + "  (" + cure->effect + ")"});
  auto progress = job.progress;
  if (job.state != job_state::training)
    progress.samples_per_second = progress.steps_per_second = real::of(0);
  if (job.is_script)
    facts.push_back({"restarts", std::to_string(job.restarts)});
  else
    facts.push_back({"progress", progress_line(progress)});
  if (progress.skipped_steps > 0)
    facts.push_back({"skipped", count_of(progress.skipped_steps, "step") + ", not finite"});
  if (const auto share = useful_share_text(job.history); !share.empty())
    facts.push_back({"useful", share});
  if (!has_ended(job.state))
    facts.push_back({"workers", fmt::format("{} of {}", job.world_size, job.wanted_workers)});
  if (!job.backend.empty() && !job.is_script)
    facts.push_back({"generation", fmt::format("{}, over {}", job.generation, job.backend)});
  if (!job.out.empty())
    facts.push_back({"output", job.out});
  return table(facts) +
         (job.members.empty() ? "" : "\n" + member_table(job.members, member_flags(job)));
}

std::string status_json(const cluster_status& cluster) {
  auto nodes = ordered_json::array();
  for (const auto& node : cluster.nodes)
    nodes.push_back(json_of(node));
  auto jobs = ordered_json::array();
  for (const auto& job : cluster.jobs)
    jobs.push_back(json_of(job));
  auto groups = ordered_json::array();
  for (const auto& group : cluster.groups)
    groups.push_back(json_of(group));
  return with_version(
      {{"supervisor", cluster.supervisor},
       {"metrics", cluster.metrics.empty() ? ordered_json() : ordered_json(cluster.metrics)},
       {"nodes", nodes},
       {"jobs", jobs},
       {"groups", groups}});
}

std::string status_json(const job_status& job) {
  return with_version(json_of(job));
}

} // namespace troupe
