#include "cli/display/diagnosis.hpp"

#include "actors/insight/rank_monitor.hpp"
#include "cli/display/progress.hpp"
#include "cli/shell_words.hpp"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>

namespace troupe {
namespace {

double slowdown_of(const member_status& member) {
  return member.rank >= 0 ? member.vitals.slowdown.value() : 0;
}

const member_status* slowest_of(const job_status& job) {
  const auto slowest = std::ranges::max_element(job.members, {}, slowdown_of);
  return slowest != job.members.end() && slowdown_of(*slowest) > 0 &&
                 job.state == job_state::training
             ? &*slowest
             : nullptr;
}

/// Whether another worker that answers holds what this one does.
bool has_replica(const job_status& job, const member_status& member) {
  return std::ranges::any_of(job.members, [&](const member_status& other) {
    return &other != &member && other.rank >= 0 && other.part == member.part && !is_unheard(other);
  });
}

remedy replacement(const job_status& job, const member_status& member, const command_style& typed) {
  const auto words = fmt::format("replace {} {}", job.id, member.rank);
  if (has_replica(job, member))
    return {typed(words), "kills that worker; the others go on"};
  const auto saved = job.history.checkpoint_step;
  return {typed(words + " --force"),
          saved >= 0 ? fmt::format("gives it up, and goes back to step {}", saved)
                     : "gives it up, and goes back to a checkpoint or to the start"};
}

remedy resumption(const job_status& job, command_style typed) {
  // A `run` that is told of no cluster starts its own.
  if (!typed.before.empty())
    typed.after = " --supervisor " + quote_word(typed.supervisor);
  return {
      typed("run JOB.ini --resume --out " + quote_word(job.out)),
      fmt::format("with its file and settings, goes on from step {}", job.history.checkpoint_step)};
}

} // namespace

std::string state_sentence(const job_status& job) {
  std::string text = name_of(job.state);
  if (job.state == job_state::cancelled && job.reason.starts_with(text))
    return job.reason;
  if (const double stalled = job.history.stalled_seconds.value(); stalled > 0)
    text += (job.state == job_state::training ? ", but no step for " : ", with no step for ") +
            time_text(std::floor(stalled));
  return job.reason.empty() ? text : text + ": " + reason_line(job);
}

std::optional<remedy> remedy_for(const job_status& job, const command_style& typed) {
  if (job.state == job_state::failed && !job.bad_input)
    return remedy{typed(fmt::format("logs {}", job.id)), "shows what its workers printed"};
  if (job.state == job_state::cancelled && job.history.checkpoint_step >= 0)
    return resumption(job, typed);
  const auto frozen = std::ranges::find(job.members, member_state::frozen, &member_status::state);
  if (frozen != job.members.end())
    return remedy{typed(fmt::format("replace {} {}", job.id, frozen->rank)),
                  "kills that worker, and restarts all"};
  if (has_ended(job.state) || job.is_script)
    return {};
  if (job.state == job_state::stopping)
    return job.history.stalled_seconds.value() > 0
               ? std::optional(remedy{typed(fmt::format("cancel {}", job.id)),
                                      "waits no longer than job.cancel-grace"})
               : std::nullopt;
  if (const auto late = ranks_holding_up(job); !late.empty())
    return replacement(job, *late.front(), typed);
  if (std::ssize(job.members) < job.wanted_workers && !job.reason.empty() &&
      job.state != job_state::regrouping)
    return remedy{fmt::format("{}agent --supervisor {}",
                              typed.before.empty() ? "troupe " : typed.before,
                              quote_word(typed.supervisor)),
                  "adds the machine that runs it"};
  if (job.history.stalled_seconds.value() > 0) {
    const auto waits = [](const member_status& each) {
      return each.vitals.doing == activity::waiting;
    };
    return std::ranges::any_of(job.members, waits)
               ? remedy{typed("doctor"), "checks that the nodes reach each other"}
               : remedy{typed(fmt::format("logs {}", job.id)), "shows what its workers printed"};
  }
  const auto* slow = slowest_of(job);
  if (slow == nullptr || !has_replica(job, *slow))
    return {};
  if (slow->part >= 0) // A drain would leave its replica without that part.
    return replacement(job, *slow, typed);
  if (slowdown_of(*slow) * (job.world_size - 1) <= job.world_size)
    return {}; // The others would take longer with its share than they now wait for it.
  return remedy{typed(fmt::format("drain {} {}", job.id, slow->rank)),
                "takes it out, and loses no step"};
}

std::vector<member_flag> member_flags(const job_status& job) {
  std::vector<member_flag> flags;
  flags.reserve(job.members.size());
  const auto late = ranks_holding_up(job);
  for (const auto& member : job.members) {
    if (member.state == member_state::frozen)
      flags.push_back({name_of(member.state)});
    else if (is_unheard(member))
      flags.push_back({member.state == member_state::silent ? "silent" : "unheard"});
    else if (std::ranges::count(late, &member) > 0)
      flags.push_back({"stuck"});
    else if (slowdown_of(member) > 0)
      flags.push_back({fmt::format("slow {:.1f}x", slowdown_of(member)), true});
    else
      flags.emplace_back();
  }
  return flags;
}

std::string slowness_sentence(const job_status& job) {
  const auto* slow = slowest_of(job);
  if (slow == nullptr)
    return {};
  const auto& vitals = slow->vitals;
  return fmt::format("rank {} on node {} takes {:.1f} times as long as the others{}", slow->rank,
                     slow->node, slowdown_of(*slow),
                     vitals.data_seconds.value() > vitals.compute_seconds.value()
                         ? ", mostly to load its data"
                         : "");
}

std::string useful_share_text(const job_history& history) {
  const double elapsed = history.elapsed_seconds.value();
  return elapsed > 0 ? fmt::format("{:.1f}% of {}", 100 * history.useful_seconds.value() / elapsed,
                                   time_text(elapsed))
                     : "";
}

} // namespace troupe
