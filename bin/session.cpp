#include "bin/session.hpp"

#include "bin/display/layout.hpp"
#include "config/errors.hpp"

namespace troupe {

parameter job_operand() {
  return {"JOB", "", "the job's number; it can be left out when there is one job", true};
}

std::shared_ptr<connection> session::connect(const invocation& given) const {
  if (console != nullptr) {
    if (given.has("--supervisor") || given.has("--config-file")) {
      const auto named = read_cluster_choice(given, false).supervisor;
      if (named && to_string(*named) != to_string(console->cluster->address()))
        throw input_error("this console talks to " + to_string(console->cluster->address()) +
                          "; open another one for " + to_string(*named));
    }
    return console->cluster;
  }
  const auto choice = read_cluster_choice(given);
  return std::make_shared<connection>(find_supervisor(choice), choice.plan.settings);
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
