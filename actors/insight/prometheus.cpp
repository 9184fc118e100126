#include "actors/insight/prometheus.hpp"

#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace troupe {
namespace {

/// The format has escapes for line breaks, quotes and backslashes. Other control characters and
/// bad UTF-8 are spelled out, as on the screen.
std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (;;) {
    const auto line = value.substr(0, value.find('\n'));
    for (const char c : printable(line))
      text.append(c == '"' || c == '\\' ? "\\" : "").push_back(c);
    if (line.size() == value.size())
      return text + '"';
    text += "\\n";
    value.remove_prefix(line.size() + 1);
  }
}

/// Collects samples in any order, and keeps those of a metric together.
class exposition {
public:
  /// A name that ends in `_total` is a counter's.
  template <class Number>
  void add(std::string_view name, std::string_view help, const std::string& labels, Number number) {
    auto& lines = families_[name];
    if (lines.empty())
      lines = fmt::format("# HELP troupe_{0} {1}\n# TYPE troupe_{0} {2}\n", name, help,
                          name.ends_with("_total") ? "counter" : "gauge");
    const auto value = static_cast<double>(number);
    lines += fmt::format("troupe_{}{} {}\n", name, labels.empty() ? "" : "{" + labels + "}",
                         std::isnan(value)   ? "NaN"
                         : std::isinf(value) ? (value > 0 ? "+Inf" : "-Inf")
                                             : fmt::to_string(value));
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, lines] : families_)
      all += lines;
    return all;
  }

private:
  std::map<std::string_view, std::string> families_;
};

void add_node(exposition& page, const node_status& node) {
  const auto its = label("node", node.name);
  page.add("node_up", "Whether the node's agent answers.", its, !node.silent);
  page.add("node_cpus", "Cores that the node offers.", its, static_cast<double>(node.cpus) / 1000);
  page.add("node_free_cpus", "Cores that nobody has reserved.", its,
           static_cast<double>(node.free_cpus) / 1000);
  page.add("node_gpus", "GPUs that the node offers.", its, node.gpus.size());
  page.add("node_free_gpus", "GPUs that nobody has reserved.", its,
           static_cast<double>(node.free_gpus) / 1000);
  page.add("node_busy_workers", "Workers that serve a job or a group.", its, node.busy_workers);
  page.add("node_idle_workers", "Workers that are warm for the next job.", its,
           node.idle_pids.size());
}

void add_rank(exposition& page, const std::string& of_job, const member_status& member) {
  const auto its =
      fmt::format("{},rank=\"{}\",{}", of_job, member.rank, label("node", member.node));
  const auto& vitals = member.vitals;
  for (const auto& [activity, seconds] :
       {std::pair("data", vitals.data_seconds), std::pair("compute", vitals.compute_seconds),
        std::pair("waiting", vitals.waiting_seconds)})
    page.add("rank_step_seconds", "The mean time of the rank's latest steps, by activity.",
             its + "," + label("activity", activity), seconds.value());
  page.add("rank_slow", "Whether the rank is persistently slower than the others.", its,
           vitals.slowdown.value() > 0);
  page.add("rank_resident_bytes", "The worker's resident memory.", its, vitals.resident_bytes);
  if (!member.gpus.empty())
    page.add("rank_gpu_bytes", "What libtorch holds of the worker's GPU.", its,
             vitals.device_bytes);
}

void add_training(exposition& page, const std::string& its, const job_status& job) {
  const auto& progress = job.progress;
  const auto& history = job.history;
  page.add("job_step", "Steps done.", its, progress.step);
  if (progress.total_steps > 0 && progress.total_steps != endless_steps)
    page.add("job_last_step", "The job's length in steps.", its, progress.total_steps);
  if (progress.step > 0)
    page.add("job_loss", "The loss of the latest step.", its, progress.loss.value());
  page.add("job_skipped_steps", "Steps whose loss or gradient was not finite.", its,
           progress.skipped_steps);
  page.add("job_samples_per_second", "Over the last few seconds.", its,
           progress.samples_per_second.value());
  page.add("job_stalled_seconds", "Since the last step, if that is unusually long ago; else 0.",
           its, history.stalled_seconds.value());
  page.add("job_elapsed_seconds_total", "Since the job began to train.", its,
           history.elapsed_seconds.value());
  page.add("job_useful_seconds", "Spent on steps that were kept.", its,
           history.useful_seconds.value());
  page.add("job_regroups_total", "Changes of membership.", its, history.regroups);
  page.add("job_lost_workers_total", "Workers that died or were evicted.", its,
           history.lost_workers);
  if (!history.changes.empty())
    page.add("job_last_change_seconds", "What the latest change of membership cost.", its,
             history.changes.back().cost_ms.value() / 1000);
  if (history.checkpoint_step >= 0)
    page.add("job_checkpoint_step", "The step of the newest checkpoint.", its,
             history.checkpoint_step);
  for (const auto& each : history.scalars)
    page.add("job_scalar", "The latest value that user code has reported.",
             its + "," + label("name", each.name), each.value.value());
  for (const auto& member : job.members)
    if (member.rank >= 0 && member.vitals.doing != activity::unknown)
      add_rank(page, its, member);
}

void add_job(exposition& page, const job_status& job) {
  // Prometheus gives every sample a label `job` of its own.
  const auto its = fmt::format("job_id=\"{}\"", job.id);
  page.add("job_info", "The job's model or script.", its + "," + label("model", job.model), 1);
  for (int number = 0; number <= static_cast<int>(job_state::failed); ++number) {
    const auto state = static_cast<job_state>(number);
    page.add("job_state", "1 for the state that the job is in.",
             its + "," + label("state", name_of(state)), job.state == state);
  }
  page.add("job_workers", "Workers that have a rank.", its, job.world_size);
  page.add("job_wanted_workers", "Workers that the job keeps up.", its, job.wanted_workers);
  page.add("job_generation", "The number of its latest generation.", its, job.generation);
  if (job.is_script)
    page.add("job_restarts_total", "Restarts of a launched script.", its, job.restarts);
  else
    add_training(page, its, job);
}

} // namespace

std::string prometheus_text(const cluster_status& cluster, int64_t supervisor_bytes) {
  exposition page;
  page.add("supervisor_resident_bytes", "The supervisor's resident memory.", "", supervisor_bytes);
  page.add("nodes", "Nodes whose agents answer.", "",
           std::ranges::count(cluster.nodes, false, &node_status::silent));
  for (const auto& node : cluster.nodes)
    add_node(page, node);
  for (const auto& job : cluster.jobs)
    add_job(page, job);
  for (const auto& group : cluster.groups)
    page.add("group_workers", "Running workers of a worker group.",
             fmt::format("group_id=\"{}\"", group.id),
             std::ranges::count(group.members, member_state::running, &member_status::state));
  return page.text();
}

} // namespace troupe
