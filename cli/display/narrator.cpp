#include "cli/display/narrator.hpp"

#include "base/text.hpp"
#include "cli/display/layout.hpp"
#include "cli/display/progress.hpp"

#include <cmath>
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <utility>

namespace troupe {
namespace {

using nlohmann::json;

constexpr std::chrono::seconds longest_hold{1};
constexpr size_t most_deaths_named = 4;

std::string pids_text(const std::vector<int>& pids) {
  return (pids.size() == 1 ? "pid " : "pids ") + list_of(pids);
}

std::vector<int> pids_only_in(const std::map<worker_id, int>& these,
                              const std::map<worker_id, int>& others) {
  std::vector<int> pids;
  for (const auto& [worker, pid] : these)
    if (!others.contains(worker))
      pids.push_back(pid);
  return pids;
}

double number_or_nan(const json& value) {
  return value.is_number() ? value.get<double>() : std::nan("");
}

std::string evaluation(const json& event) {
  auto text = fmt::format("step {}: test loss {}", event.at("step").get<int64_t>(),
                          loss_text(number_or_nan(event.at("loss"))));
  if (event.contains("accuracy"))
    text += fmt::format(", test accuracy {:.4f}", number_or_nan(event.at("accuracy")));
  return text;
}

} // namespace

narrator::narrator(line_sink say, std::function<std::string(int)> hint)
    : say_(std::move(say)), hint_(std::move(hint)) {}

void narrator::on_event(const std::string& line, time_point now) {
  try {
    const auto event = json::parse(line);
    const std::string name = event.at("event");
    if (name == "ranked") {
      on_ranked(event);
    } else if (name == "lost") {
      on_lost(event, now);
    } else if (name == "resumed") {
      on_resumed(event);
    } else if (name == "paused") {
      const std::string reason = event.at("reason");
      if (std::exchange(paused_for_, reason) != reason || !deaths_.empty())
        say_after_deaths("paused: " + reason);
    } else if (name == "data") {
      std::istringstream summary(event.at("summary").get<std::string>());
      for (std::string line; std::getline(summary, line);)
        say_("data: " + line);
    } else if (name == "notice") {
      say_(event.at("message"));
    } else if (name == "adopted") {
      say_("the supervisor is back");
    } else if (name == "evaluated" || name == "scored") {
      if (const auto text = evaluation(event); std::exchange(last_score_, text) != text)
        say_(text);
    } else if (name == "finished") {
      say_after_deaths("");
      model_ = event.value("model", "");
    }
  } catch (const json::exception&) {
    return; // A newer supervisor may write what this command cannot read.
  }
}

void narrator::on_tick(time_point now) {
  if (now - first_death_ >= longest_hold)
    say_after_deaths("");
}

void narrator::on_ranked(const json& event) {
  ranked_.clear();
  std::vector<int> pids;
  std::set<std::string> nodes;
  for (const auto& member : event.at("workers")) {
    ranked_[member.at("worker")] = pids.emplace_back(member.at("pid"));
    nodes.insert(member.at("node").get<std::string>());
  }
  // One who came late sees a ranking only because something changed, which `resumed` then tells.
  const auto step = event.value("step", int64_t{0});
  if (told_ || (step > 0 && event.value("reason", "") != "start"))
    return;
  told_ = ranked_;
  if (step > 0)
    say_(fmt::format("resuming from the checkpoint of step {}", step));
  say_(fmt::format("{} on {}, over {}: {}", count_of(std::ssize(pids), "worker"),
                   count_of(std::ssize(nodes), "node"), event.value("backend", "the network"),
                   pids_text(pids)));
  // More workers than it has would share GPUs.
  if (hint_ && event.value("backend", "") != "nccl")
    say_(hint_(static_cast<int>(pids.size())));
}

void narrator::on_lost(const json& event, time_point now) {
  const int rank = event.value("rank", -1);
  const int pid = event.value("pid", 0);
  const auto death = fmt::format("{} ({}on {}) {}",
                                 rank < 0 ? "a worker with no rank" : fmt::format("rank {}", rank),
                                 pid > 0 ? fmt::format("pid {} ", pid) : "",
                                 event.value("node", "its node"), event.value("cause", "was lost"));
  if (told_)
    told_->erase(event.at("worker").get<worker_id>());
  if (rank < 0)
    return say_(death);
  if (deaths_.empty())
    first_death_ = now;
  deaths_.push_back(death);
}

void narrator::on_resumed(const json& event) {
  has_trained_ = true;
  paused_for_.clear();
  std::string text;
  if (told_) {
    if (const auto left = pids_only_in(*told_, ranked_); !left.empty())
      text += pids_text(left) + " left; ";
    if (const auto joined = pids_only_in(ranked_, *told_); !joined.empty())
      text += pids_text(joined) + " joined; ";
  }
  told_ = ranked_;
  if (text.empty() && deaths_.empty() && !event.contains("pause_ms"))
    return;
  const int workers = event.at("world_size");
  text += fmt::format("{} {} on from step {}", count_of(workers, "worker"),
                      workers == 1 ? "goes" : "go", event.at("step").get<int64_t>());
  if (event.contains("pause_ms"))
    text +=
        " after " + format_duration(std::chrono::milliseconds(event.at("pause_ms").get<int64_t>()));
  say_after_deaths(text);
}

void narrator::say_after_deaths(const std::string& outcome) {
  auto parts = std::exchange(deaths_, {});
  if (const size_t count = parts.size(); count > most_deaths_named) {
    parts.resize(most_deaths_named - 1);
    parts.push_back(fmt::format("{} more ranks were lost", count - parts.size()));
  }
  if (!outcome.empty())
    parts.push_back(outcome);
  if (!parts.empty())
    say_(fmt::format("{}", fmt::join(parts, "; ")));
}

std::string narrator::ending(const job_status& job) const {
  // The rest of a script's failure is in its logs.
  if (job.is_script)
    return fmt::format("job {} {}", job.id,
                       job.state == job_state::completed   ? "completed"
                       : job.state == job_state::cancelled ? "was " + job.reason
                                                           : "failed: " + reason_line(job));
  if (job.state == job_state::completed)
    return fmt::format("job {} completed {}{}; {}", job.id, count_of(job.progress.step, "step"),
                       job.progress.skipped_steps > 0
                           ? fmt::format(", of which it skipped {}", job.progress.skipped_steps)
                           : "",
                       model_.empty() ? "its output is in " + job.out : "the model is " + model_);
  if (job.bad_input)
    return job.reason;
  auto text =
      job.state == job_state::cancelled
          ? fmt::format("job {} was cancelled at step {}", job.id, job.progress.step)
          : fmt::format("job {} failed at step {}: {}", job.id, job.progress.step, job.reason);
  if (const auto lost = unsaved_steps(job); !lost.empty())
    text += "; " + lost;
  if (job.history.checkpoint_step > 0)
    text += fmt::format("; --resume goes on from step {}", job.history.checkpoint_step);
  return text;
}

} // namespace troupe
