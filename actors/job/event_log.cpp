#include "actors/job/event_log.hpp"

#include <nlohmann/json.hpp>

#include <chrono>

namespace troupe {
namespace {

using json = nlohmann::ordered_json;

} // namespace

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string event_line(job_id job, const char* name, const json& fields, double time) {
  json whole = {{"time", time}, {"event", name}, {"job", job}};
  whole.update(fields);
  return whole.dump(-1, ' ', false, json::error_handler_t::replace);
}

json ranked_workers(const job_status& job) {
  auto workers = json::array();
  for (const auto& each : job.members) {
    if (each.rank < 0)
      continue;
    workers.push_back({{"worker", each.worker},
                       {"pid", each.pid},
                       {"node", each.node},
                       {"rank", each.rank},
                       {"node_rank", each.node_rank},
                       {"local_rank", each.local_rank},
                       {"local_world_size", each.local_world_size},
                       {"gpus", each.gpus}});
    if (each.part >= 0)
      workers.back()["part"] = each.part;
  }
  return workers;
}

struct event_log::event {
  const char* name;
  json fields;
  double time = unix_seconds();

  std::string line(job_id job) const { return event_line(job, name, fields, time); }
};

event_log::event_log(job_id job, run_folder& folder, event_feed& feed)
    : job_(job), folder_(folder), feed_(feed), plots_(folder.path() / "tensorboard"),
      trace_(folder.path() / "trace.json"), logged_step_(folder.past().step) {}

void event_log::started(const std::string& supervisor) {
  emit({"started", {{"supervisor", supervisor}}});
}

void event_log::adopted(const std::string& supervisor) {
  emit({"adopted", {{"supervisor", supervisor}}});
}

void event_log::ranked(const job_status& now, const std::string& reason, int64_t step) {
  emit({"ranked",
        {{"generation", now.generation},
         {"reason", reason},
         {"step", step},
         {"backend", now.backend},
         {"workers", ranked_workers(now)}}});
}

void event_log::resumed(const job_status& now, int64_t step, std::optional<double> pause_ms) {
  json fields = {{"generation", now.generation}, {"step", step}, {"world_size", now.world_size}};
  if (pause_ms)
    fields["pause_ms"] = std::round(*pause_ms * 10) / 10;
  emit({"resumed", fields});
}

void event_log::lost(const member_status& who, const std::string& cause) {
  emit({"lost",
        {{"worker", who.worker},
         {"pid", who.pid},
         {"cause", cause},
         {"rank", who.rank},
         {"node", who.node}}});
}

void event_log::paused(const std::string& reason) {
  emit({"paused", {{"reason", reason}}});
}

void event_log::data(const std::string& summary) {
  emit({"data", {{"summary", summary}}});
}

void event_log::notice(const std::string& message) {
  emit({"notice", {{"message", message}}});
}

void event_log::checkpoint(int64_t step, const std::string& path) {
  emit({"checkpoint", {{"step", step}, {"path", path}}});
}

void event_log::traced(const step_trace& step) {
  const bool first = !trace_.begun();
  try {
    trace_.add(step.rank, step.spans);
    if (first)
      notice("the trace goes to " + trace_.path().string() + ", which Perfetto opens");
  } catch (const std::runtime_error& error) {
    notice(error.what());
  }
}

void event_log::finished(const job_status& now) {
  json fields = {
      {"state", name_of(now.state)}, {"step", now.progress.step}, {"reason", now.reason}};
  if (now.state == job_state::completed)
    fields["model"] = (folder_.path() / "model.safetensors").string();
  emit({"finished", fields});
}

void event_log::reopen() {
  plots_ = tensorboard_file(folder_.path() / "tensorboard");
  trace_ = trace_file(folder_.path() / "trace.json");
}

void event_log::rewind(int64_t step) {
  logged_step_ = step;
  scored_step_ = std::min(scored_step_, step);
  plots_.rewind(unix_seconds(), step);
}

void event_log::steps(const step_batch& batch) {
  std::string lines;
  for (const auto& record : batch.records) {
    if (record.step <= logged_step_)
      continue;
    logged_step_ = record.step;
    const event step{"step",
                     {{"generation", record.generation},
                      {"step", record.step},
                      {"loss", record.loss.value()},
                      {"world_size", record.world_size}},
                     record.time.value()};
    lines += step.line(job_) + '\n';
    std::vector<tensorboard_file::value> values{
        {"train/loss", record.loss.value()},
        {"job/workers", static_cast<double>(record.world_size)}};
    // The rate is that of now, which says nothing of the earlier steps in a batch that came late.
    if (const double rate = batch.progress.samples_per_second.value();
        rate > 0 && &record == &batch.records.back())
      values.push_back({"job/samples_per_second", rate});
    plots_.add(step.time, record.step, values);
    lines += scalars(step.time, record.step, record.scalars);
  }
  if (!lines.empty())
    append(lines);
  flush_plots();
}

void event_log::evaluated(int64_t step, const score& result) {
  if (result.exists && std::exchange(evaluated_step_, step) != step)
    emit_score("evaluated", step, result);
}

bool event_log::scored(int64_t step, const score& result) {
  if (step <= scored_step_)
    return false;
  scored_step_ = step;
  emit_score("scored", step, result);
  return true;
}

void event_log::emit_score(const char* name, int64_t step, const score& result) {
  json fields = {{"step", step}, {"loss", result.loss.value()}};
  plots_.add(unix_seconds(), step, {{"test/loss", result.loss.value()}});
  if (result.has_accuracy) {
    fields["accuracy"] = result.accuracy.value();
    plots_.add(unix_seconds(), step, {{"test/accuracy", result.accuracy.value()}});
  }
  emit({name, fields});
  flush_plots();
}

void event_log::last_scalars(const step_batch& last) {
  const auto step = last.progress.step;
  if (!last.last_scalars.empty() && std::exchange(last_scalars_step_, step) != step)
    logged(step, last.last_scalars);
}

void event_log::logged(int64_t step, const std::vector<scalar>& values) {
  append(scalars(unix_seconds(), step, values));
  flush_plots();
}

std::string event_log::scalars(double time, int64_t step, const std::vector<scalar>& values) {
  if (values.empty())
    return {};
  json named;
  std::vector<tensorboard_file::value> plotted;
  for (const auto& each : values) {
    named[each.name] = each.value.value();
    plotted.push_back({each.name, each.value.value()});
  }
  plots_.add(time, step, plotted);
  return event{"scalars", {{"step", step}, {"values", named}}, time}.line(job_) + '\n';
}

void event_log::flush_plots() {
  try {
    plots_.flush();
  } catch (const std::system_error& error) {
    // Of a full disk, the user has been told.
    if (lost_events_ == 0 && !std::exchange(plots_failing_, true))
      notice(std::string(error.what()) + "; training goes on, with gaps in its plots");
  }
}

void event_log::emit(const event& what) {
  const auto line = what.line(job_);
  append(line + '\n');
  announce(line);
}

void event_log::append(const std::string& lines) {
  try {
    if (lost_events_ > 0) {
      const auto message = std::to_string(lost_events_) + " events could not be written here";
      folder_.append_events(event{"notice", {{"message", message}}}.line(job_) + '\n' + lines);
    } else {
      folder_.append_events(lines);
    }
    lost_events_ = 0;
  } catch (const std::system_error& error) {
    const auto message = std::string(error.what()) + "; training goes on without its events";
    if (lost_events_ == 0)
      announce(event{"notice", {{"message", message}}}.line(job_));
    lost_events_ += std::ranges::count(lines, '\n');
  }
}

void event_log::announce(const std::string& line) {
  // Numbered by their place in the file, so that the numbers still grow after a restart.
  feed_.publish(line, folder_.event_bytes());
}

} // namespace troupe
