#include "actors/client/last_job.hpp"
#include "cli/commands/table.hpp"
#include "cli/session/session.hpp"

namespace troupe {
namespace {

/// The result that a detached job left behind, if it is what the command asks for.
std::optional<job_status> result_left_for(const invocation& given) {
  auto job = read_cluster_choice(given).supervisor ? std::nullopt : recall_last_job();
  if (job && given.has("JOB") && given.integer("JOB", 0, INT32_MAX) != job->id)
    job.reset();
  return job;
}

int perform_wait(session& context, const invocation& given) {
  const auto stop = context.signals.token();
  std::shared_ptr<connection> cluster;
  job_status job;
  try {
    cluster = context.connect(given);
    job = cluster->calls().status(context.choose_job(*cluster, given));
  } catch (const std::runtime_error& error) {
    const bool may_have_ended = context.console == nullptr && exit_status_for(error) == exit_failed;
    if (const auto left = may_have_ended ? result_left_for(given) : std::nullopt)
      return report_ending(context.out, *left);
    throw;
  }

  auto* follower = context.follower_of(job.id);
  if (follower == nullptr && has_ended(job.state))
    return report_ending(context.out, job);
  std::optional<job_follower> own;
  if (follower == nullptr)
    follower = &own.emplace(cluster->calls(), job.id, context.out, follow_options());
  if (const auto status = follower->wait(stop))
    return *status;
  if (context.console == nullptr || context.console->interactive)
    context.out.notice("stopped waiting; job " + std::to_string(job.id) + " goes on");
  return exit_cancelled;
}

} // namespace

command wait_command() {
  return {"wait",
          "Follows a job to its end, and exits with its status.",
          "wait 1",
          {job_operand()},
          perform_wait};
}

} // namespace troupe
