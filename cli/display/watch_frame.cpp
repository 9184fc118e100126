#include "cli/display/watch_frame.hpp"

#include "base/text.hpp"
#include "cli/display/layout.hpp"
#include "cli/display/loss_chart.hpp"
#include "cli/display/progress.hpp"

#include <algorithm>
#include <array>
#include <fmt/chrono.h>
#include <fmt/format.h>
#include <numeric>
#include <ranges>
#include <sstream>

namespace troupe {
namespace {

using frame = std::vector<frame_row>;
using cell_rows = std::vector<std::vector<std::string>>;

void mark_as_cut(std::string& line, size_t width) {
  line = std::string(first_columns(line, width - std::min<size_t>(width, 3))) + "...";
}

/// The start of `line` that fits, without a part of a figure that would read as another figure.
std::string_view whole_cells(std::string_view line, size_t width) {
  const auto fitting = first_columns(line, width);
  const auto gap = line.rfind("  ", fitting.size());
  return fitting.size() < line.size() && gap != std::string_view::npos && gap > fitting.size() / 2
             ? line.substr(0, gap)
             : fitting;
}

void add_wrapped(frame& rows, const std::string& text, tone shown, size_t width, size_t most) {
  auto lines = wrapped(printable(text), width);
  if (lines.size() > most) {
    lines.resize(most);
    mark_as_cut(lines.back(), width);
  }
  for (auto& line : lines)
    rows.push_back({std::move(line), shown});
}

/// A table under a strong heading.
frame table_rows(const cell_rows& cells, size_t width = SIZE_MAX) {
  frame rows;
  std::istringstream lines(table(cells, width));
  for (std::string line; std::getline(lines, line);)
    rows.push_back({line, rows.empty() ? tone::strong : tone::plain});
  return rows;
}

frame_row nodes_row(std::vector<node_status> nodes, const std::vector<launcher_status>& launchers,
                    size_t width) {
  for (const auto& each : launchers)
    nodes.push_back({.name = each.node, .busy_workers = each.workers});
  if (nodes.empty())
    return {"no node has joined", tone::faint};
  std::ranges::stable_partition(nodes, &node_status::silent);
  auto text = count_of(std::ssize(nodes), "node") + ": ";
  for (size_t at = 0; at < nodes.size(); ++at) {
    const auto& node = nodes[at];
    const auto entry = fmt::format(
        "{}{} ({})", at == 0 ? "" : ", ", shortened(printable(node.name), 24),
        node.silent ? "silent"
                    : count_of(node.busy_workers, "worker") +
                          (node.gpus.empty() ? "" : ", " + count_of(std::ssize(node.gpus), "GPU")));
    const auto rest = fmt::format(" and {} more", nodes.size() - at);
    if (at > 0 && columns_of(text + entry) + (at + 1 < nodes.size() ? rest.size() : 0) > width) {
      text += rest;
      break;
    }
    text += entry;
  }
  return {text, nodes.front().silent ? tone::alarm : tone::plain};
}

frame_row title_row(const job_status& job, size_t width) {
  auto text =
      fmt::format("job {} ({})  {}", job.id, shortened(printable(job.model), width / 4),
                  job.state == job_state::training && job.history.stalled_seconds.value() > 0
                      ? "stalled"
                      : name_of(job.state));
  if (!has_ended(job.state))
    text += fmt::format("  {} of {}",
                        std::ranges::count_if(
                            job.members, [](const member_status& each) { return each.rank >= 0; }),
                        count_of(job.wanted_workers, "worker"));
  const auto generation = fmt::format("  generation {} over {}", job.generation, job.backend);
  if (!job.backend.empty() && !job.is_script && columns_of(text + generation) <= width)
    text += generation;
  return {text, tone::strong};
}

void add_figures(frame& rows, const job_status& job, size_t width) {
  if (job.is_script)
    return rows.push_back({count_of(job.restarts, "restart") + "; a script reports no steps"});
  constexpr size_t room_for_a_bar = 124; // With less, it would crowd out the step.
  rows.push_back({width < room_for_a_bar ? progress_line(job.progress)
                                         : progress_bar(job.progress, width + 1)});
  const auto& history = job.history;
  if (const auto share = useful_share_text(history); !share.empty())
    rows.push_back({fmt::format(
        "useful steps {}  {}{}", share, count_of(history.regroups, "regroup"),
        history.checkpoint_step < 0 ? ""
                                    : fmt::format("  checkpoint at {}", history.checkpoint_step))});
  std::string scalars;
  for (const auto& each : history.scalars)
    scalars += fmt::format("{} {}  ", each.name, loss_text(each.value.value()));
  add_wrapped(rows, scalars, tone::plain, width, 1);
}

void add_diagnosis(frame& rows, const watch_scene& scene, const job_status& job, size_t width) {
  const bool grave = job.state == job_state::failed || job.state == job_state::paused ||
                     job.history.stalled_seconds.value() > 0;
  if (grave || !job.reason.empty())
    add_wrapped(rows, state_sentence(job),
                grave                  ? tone::alarm
                : has_ended(job.state) ? tone::plain
                                       : tone::warning,
                width, 3);
  if (!grave)
    add_wrapped(rows, slowness_sentence(job), tone::warning, width, 2);
  if (const auto cure = remedy_for(job, scene.typed); cure && scene.trouble.empty())
    add_wrapped(rows, fmt::format("try: {}  ({})", cure->command, cure->effect), tone::strong,
                width, 2);
}

std::vector<std::string> rank_cells(const member_status& member, const std::string& flag,
                                    bool stalled) {
  const auto& vitals = member.vitals;
  const auto time = [&](real seconds) {
    return vitals.compute_seconds.value() > 0 ? step_time_text(seconds.value()) : "-";
  };
  const auto memory = vitals.device_bytes > 0 ? vitals.device_bytes : vitals.resident_bytes;
  return {member.rank >= 0 ? std::to_string(member.rank) : "-",
          member.pid > 0 ? std::to_string(member.pid) : "-",
          "",
          !flag.empty()                                  ? flag
          : stalled && vitals.doing == activity::waiting ? name_of(vitals.doing)
                                                         : name_of(member.state),
          member.rank >= 0 && vitals.doing != activity::unknown ? std::to_string(vitals.step) : "-",
          time(vitals.data_seconds),
          time(vitals.compute_seconds),
          time(vitals.waiting_seconds),
          memory > 0 ? bytes_text(memory) : "-"};
}

/// A heading, and `room` rows.
frame rank_rows(const job_status& job, size_t width, size_t room) {
  const auto flags = member_flags(job);
  const auto urgency = [&](size_t at) {
    const auto& state = job.members[at].state;
    return flags[at].is_slow                                                   ? 1
           : !flags[at].text.empty()                                           ? 0
           : state != member_state::training && state != member_state::running ? 2
                                                                               : 3;
  };
  std::vector<size_t> shown(job.members.size());
  std::iota(shown.begin(), shown.end(), 0);
  if (shown.size() > room) {
    std::ranges::stable_sort(shown, {}, urgency);
    shown.resize(std::max<size_t>(room - 1, 1));
  }
  const bool on_gpus = std::ranges::any_of(
      job.members, [](const member_status& each) { return each.vitals.device_bytes > 0; });
  cell_rows cells{{"RANK", "PID", "NODE", "STATE", "STEP", "DATA", "COMPUTE", "WAITING",
                   on_gpus ? "GPU MEM" : "MEMORY"}};
  for (const size_t at : shown)
    cells.push_back(
        rank_cells(job.members[at], flags[at].text, job.history.stalled_seconds.value() > 0));
  // The nodes' names get what the other columns leave.
  size_t taken = 0;
  for (const auto& row : table_rows(cells))
    taken = std::max(taken, columns_of(row.text));
  for (size_t row = 0; row < shown.size(); ++row)
    cells[row + 1][2] =
        shortened(printable(job.members[shown[row]].node), 4 + width - std::min(width, taken));

  auto rows = table_rows(cells);
  for (size_t row = 0; row < shown.size(); ++row)
    rows[row + 1].shown = std::array{tone::alarm, tone::warning, tone::plain,
                                     tone::plain}[static_cast<size_t>(urgency(shown[row]))];
  if (const size_t hidden = flags.size() - shown.size(); hidden > 0 && room > 1) {
    const auto flagged =
        flags.size() - static_cast<size_t>(std::ranges::count(flags, "", &member_flag::text));
    rows.push_back({fmt::format("and {} more{}", hidden,
                                flagged > shown.size()
                                    ? fmt::format(", {} of them flagged", flagged - shown.size())
                                    : ", none of them flagged"),
                    tone::faint});
  }
  return rows;
}

/// A heading, and the changes, the latest first. A long cause takes more than one row.
frame change_rows(const std::vector<membership_change>& changes, size_t width) {
  cell_rows cells{{"CHANGE", "STEP", "WORKERS", "COST", "CAUSE"}};
  for (const auto& change : changes | std::views::reverse)
    cells.push_back(
        {fmt::format("{:%H:%M:%S}", fmt::localtime(static_cast<time_t>(change.time.value()))),
         std::to_string(change.step), std::to_string(change.world_size),
         fmt::format("{} ms", static_cast<int64_t>(change.cost_ms.value())), change.cause});
  return table_rows(cells, width);
}

/// A part of the screen under a blank row and a heading.
struct section {
  size_t wanted = 0;
  size_t least = 1;
  size_t rows = 0;

  void grow_to(size_t target, size_t& room) {
    const size_t overhead = rows == 0 ? 2 : 0;
    const size_t reached = std::min({target, wanted, rows + room - std::min(room, overhead)});
    if (reached <= rows || reached < least)
      return;
    room -= reached - rows + overhead;
    rows = reached;
  }
};

void add_sections(frame& rows, const job_status& job, bool unicode, size_t width, size_t room) {
  section ranks{job.members.size()};
  auto change_table = change_rows(job.history.changes, width);
  section changes{change_table.size() - 1};
  section chart{job.history.losses.size() > 1 ? SIZE_MAX : 0, 2};
  for (const auto& [of_ranks, of_changes, of_chart] :
       {std::array<size_t, 3>{4, 3, 3}, {8, 5, 4}, {SIZE_MAX, 8, 8}, {SIZE_MAX, SIZE_MAX, 12}}) {
    ranks.grow_to(of_ranks, room);
    changes.grow_to(of_changes, room);
    chart.grow_to(of_chart, room);
  }
  const auto append = [&](const frame& more) {
    rows.emplace_back();
    rows.insert(rows.end(), more.begin(), more.end());
  };
  if (ranks.rows > 0)
    append(rank_rows(job, width, ranks.rows));
  if (chart.rows > 0) {
    frame lines;
    for (auto& line : loss_chart(job.history.losses, width, chart.rows, unicode))
      lines.push_back({std::move(line), lines.empty() ? tone::strong : tone::plain});
    append(lines);
  }
  if (changes.rows < changes.wanted && change_table[changes.rows + 1].text.starts_with(' '))
    mark_as_cut(change_table[changes.rows].text, width);
  change_table.resize(changes.rows + 1);
  if (changes.rows > 0)
    append(change_table);
}

frame_row keys_row(const cluster_status& cluster) {
  const auto running = std::ranges::count_if(
      cluster.jobs, [](const job_status& job) { return !has_ended(job.state); });
  return {fmt::format("q leaves  {}supervisor {}",
                      cluster.jobs.size() > 1 ? fmt::format("n next of {} jobs, {} running  ",
                                                            cluster.jobs.size(), running)
                                              : "",
                      printable(cluster.supervisor)),
          tone::faint};
}

} // namespace

std::vector<frame_row> watch_frame(const watch_scene& scene, size_t width, size_t height) {
  const auto& jobs = scene.cluster.jobs;
  const auto job = std::ranges::find(jobs, scene.job, &job_status::id);
  const bool has_keys_row = scene.takes_keys && height > 4;
  const size_t body = height - (has_keys_row ? 1 : 0);
  frame rows;
  const bool is_over = job != jobs.end() && has_ended(job->state);
  add_wrapped(rows, scene.trouble, is_over ? tone::faint : tone::alarm, width, 2);
  if (job == jobs.end()) {
    rows.push_back({"no job; it appears here when one starts", tone::strong});
    rows.push_back(nodes_row(scene.cluster.nodes, {}, width));
  } else {
    rows.push_back(title_row(*job, width));
    add_diagnosis(rows, scene, *job, width);
    add_figures(rows, *job, width);
    rows.push_back(nodes_row(scene.cluster.nodes, job->launchers, width));
    add_sections(rows, *job, scene.unicode, width, body - std::min(body, rows.size()));
  }
  if (has_keys_row || rows.size() > body)
    rows.resize(body);
  if (has_keys_row)
    rows.push_back(keys_row(scene.cluster));
  for (auto& row : rows)
    row.text.resize(whole_cells(row.text, width).size());
  return rows;
}

} // namespace troupe
