#include "bin/commands/table.hpp"
#include "bin/session.hpp"

namespace troupe {
namespace {

int perform_cancel(session& context, const invocation& given) {
  const auto cluster = context.connect(given);
  const auto job = cluster->calls().cancel(context.choose_job(*cluster, given));
  if (job.state != job_state::cancelled)
    context.out.line("job " + std::to_string(job.id) + " had already " + name_of(job.state));
  else if (auto* follower = context.follower_of(job.id))
    follower->wait(context.signals.token()); // It prints the ending.
  else
    report_ending(context.out, job);
  return exit_done;
}

} // namespace

command cancel_command() {
  return {"cancel",
          "Stops a job, and returns when its workers are idle or killed.",
          "cancel 1",
          {job_operand()},
          perform_cancel};
}

} // namespace troupe
