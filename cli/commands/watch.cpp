#include "base/text.hpp"
#include "cli/commands/table.hpp"
#include "cli/console/cluster_feed.hpp"
#include "cli/console/full_screen.hpp"
#include "cli/display/status_report.hpp"
#include "cli/session/session.hpp"

#include <cstdlib>

namespace troupe {
namespace {

bool locale_is_utf8() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"})
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') {
      const auto locale = canonical_name(value);
      return locale.find("utf-8") != locale.npos || locale.find("utf8") != locale.npos;
    }
  return false;
}

/// `current` while it runs; else the newest that runs; else the newest. 0 if there is none.
job_id job_to_show(const std::vector<job_status>& jobs, job_id current) {
  job_id newest_running = 0;
  for (const auto& job : jobs) {
    if (!has_ended(job.state) && job.id == current)
      return current;
    if (!has_ended(job.state))
      newest_running = job.id;
  }
  return newest_running != 0 || jobs.empty() ? newest_running : jobs.back().id;
}

/// Goes round the jobs, those that run first.
job_id job_after(std::vector<job_status> jobs, job_id current) {
  std::ranges::stable_partition(jobs, [](const job_status& job) { return !has_ended(job.state); });
  auto next = std::ranges::find(jobs, current, &job_status::id);
  if (next != jobs.end())
    ++next;
  if (next == jobs.end())
    next = jobs.begin();
  return next == jobs.end() ? 0 : next->id;
}

int watch_live(session& context, const std::shared_ptr<connection>& cluster, watch_scene scene,
               bool pinned) {
  const auto stop = context.signals.token();
  cluster_feed feed(cluster, scene.cluster);
  // It goes first, so that the terminal is restored however long the feed takes to end.
  full_screen terminal(context.out);
  scene.takes_keys = terminal.takes_keys();
  std::shared_ptr<const cluster_status> drawn;
  std::pair<size_t, size_t> drawn_size;
  std::vector<frame_row> rows;
  while (!stop.stop_requested()) {
    const auto now = feed.latest();
    const std::pair size(context.out.width(), context.out.height());
    if (now.cluster != drawn || now.trouble != scene.trouble || size != drawn_size) {
      drawn = now.cluster;
      drawn_size = size;
      scene.cluster = *now.cluster;
      scene.trouble = now.trouble;
      pinned = pinned && std::ranges::count(scene.cluster.jobs, scene.job, &job_status::id) > 0;
      if (!pinned)
        scene.job = job_to_show(scene.cluster.jobs, scene.job);
      rows = watch_frame(scene, size.first, size.second);
      if (now.trouble.empty() && scene.job != 0)
        feed.await_end_of(scene.job);
    }
    terminal.show(rows);
    const auto key = terminal.read_key(std::chrono::milliseconds(100));
    if (key == 'q' || key == 'Q' || key == control('D'))
      return exit_done;
    if (key == control('C'))
      break;
    if (key == 'n' || key == '\t') {
      scene.job = job_after(scene.cluster.jobs, scene.job);
      pinned = true;
      drawn.reset();
    }
  }
  return exit_cancelled;
}

int perform_watch(session& context, const invocation& given) {
  const auto stop = context.signals.token();
  const auto cluster = context.connect(given);
  const job_id named =
      given.has("JOB") ? cluster->calls().status(context.choose_job(*cluster, given), stop).id : 0;
  watch_scene scene{.cluster = cluster->calls().status(stop),
                    .typed = context.style_for(*cluster),
                    .unicode = locale_is_utf8()};
  scene.job = named != 0 ? named : job_to_show(scene.cluster.jobs, 0);
  const bool is_script = context.console != nullptr && !context.console->interactive;
  if (given.has("--json")) {
    context.out.line(named != 0 ? status_json(cluster->calls().status(named, stop))
                                : status_json(scene.cluster));
  } else if (given.has("--once") || is_script || !context.out.is_terminal()) {
    // Room for every rank, and for all of each sentence.
    const size_t width = context.out.is_terminal() ? context.out.width() : 120;
    for (const auto& row : watch_frame(scene, width, size_t{2} * max_workers))
      context.out.line(row.text);
  } else {
    return watch_live(context, cluster, std::move(scene), named != 0);
  }
  context.out.require_written();
  return exit_done;
}

} // namespace

command watch_command() {
  return {"watch",
          "Shows a job live: its ranks, its loss, and what holds it up.",
          "watch 1",
          {{"JOB", "", "the job's number; without it, the newest that runs", true},
           {"--once", "", "print the screen as plain lines, as without a terminal"},
           {"--json", "", "print its figures once, as status --json does"}},
          perform_watch};
}

} // namespace troupe
