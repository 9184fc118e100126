#include "cli/session/session.hpp"

#include "base/errors.hpp"
#include "base/home.hpp"
#include "cli/display/layout.hpp"
#include "cli/shell_words.hpp"

#include <cerrno>
#include <cstdlib>

namespace troupe {

parameter job_operand() {
  return {"JOB", "", "the job's number; it can be left out when there is one job", true};
}

void console_state::move_to(std::shared_ptr<connection> successor, screen& out) {
  if (!successor)
    return;
  followers.clear();
  cluster = std::move(successor);
  out.line("attached to " + to_string(cluster->address()) + " again");
}

std::shared_ptr<connection> session::connect(const invocation& given) {
  if (console != nullptr) {
    if (given.has("--supervisor") || given.has("--config-file")) {
      const auto named = read_cluster_choice(given, false).supervisor;
      if (named && to_string(*named) != to_string(console->cluster->address()))
        throw input_error("this console talks to " + to_string(console->cluster->address()) +
                          "; open another one for " + to_string(*named));
    }
    try {
      console->cluster->calls().running_jobs(signals.token());
    } catch (const call_stopped&) {
      throw;
    } catch (const std::runtime_error&) {
      console->move_to(console->cluster->successor(), out);
    }
    return console->cluster;
  }
  const auto choice = read_cluster_choice(given);
  return std::make_shared<connection>(find_supervisor(choice), choice.plan.settings);
}

command_style session::style_for(const connection& cluster) const {
  command_style style{.before = "", .supervisor = to_string(cluster.address())};
  if (console != nullptr)
    return style;
  const char* name = std::getenv("TROUPE_COMMAND");
  style.before = quote_word(name != nullptr ? name : program_invocation_name) + " ";
  const char* named = std::getenv("TROUPE_SUPERVISOR");
  const auto live = live_supervisors(troupe_home());
  const bool is_default = named != nullptr && *named != '\0'
                              ? named == style.supervisor
                              : live.size() == 1 && to_string(live[0].address) == style.supervisor;
  if (!is_default)
    style.after = " --supervisor " + quote_word(style.supervisor);
  return style;
}

job_id session::choose_job(connection& cluster, const invocation& given) const {
  if (given.has("JOB"))
    return given.integer("JOB", 0, INT32_MAX);
  const auto jobs = cluster.calls().status().jobs;
  std::vector<int> all;
  std::vector<int> running;
  for (const auto& job : jobs) {
    all.push_back(static_cast<int>(job.id));
    if (!has_ended(job.state))
      running.push_back(all.back());
  }
  // In a script, `wait` must not depend on whether the last `run` has ended already.
  if (running.empty() && console != nullptr && !console->followers.empty())
    return console->followers.rbegin()->first;
  const auto& candidates = running.empty() ? all : running;
  if (candidates.empty())
    throw input_error("the supervisor at " + to_string(cluster.address()) + " has no job");
  if (candidates.size() > 1)
    throw input_error("there are several jobs, so name one: " + list_of(candidates));
  return candidates.front();
}

int session::keep_following(job_id job, std::unique_ptr<job_follower> follower) {
  const auto& kept = console->followers[job] = std::move(follower);
  if (console->interactive)
    return exit_done;
  kept->wait_until_started(signals.token());
  return kept->exit_status().value_or(exit_done);
}

job_follower* session::follower_of(job_id job) const {
  return console != nullptr && console->followers.contains(job) ? console->followers[job].get()
                                                                : nullptr;
}

} // namespace troupe
