// The commands that change a running job.
#include "cli/commands/table.hpp"
#include "cli/display/layout.hpp"
#include "cli/session/session.hpp"

namespace troupe {
namespace {

int perform_scale(session& context, const invocation& given) {
  const auto workers = static_cast<int>(given.integer("N", 1, max_workers));
  const auto cluster = context.connect(given);
  const auto job = context.choose_job(*cluster, given);
  cluster->calls().scale(job, workers);
  context.out.line("job " + std::to_string(job) + " is scaling to " + count_of(workers, "worker"));
  return exit_done;
}

int perform_drain(session& context, const invocation& given) {
  const auto rank = static_cast<int>(given.integer("RANK", 0, max_workers - 1));
  const auto cluster = context.connect(given);
  const auto job = context.choose_job(*cluster, given);
  cluster->calls().drain(job, rank);
  context.out.line("job " + std::to_string(job) + " is draining rank " + std::to_string(rank));
  return exit_done;
}

int perform_replace(session& context, const invocation& given) {
  const auto rank = static_cast<int>(given.integer("RANK", 0, max_workers - 1));
  const auto cluster = context.connect(given);
  const auto job = context.choose_job(*cluster, given);
  cluster->calls().replace(job, rank, given.has("--force"));
  context.out.line("job " + std::to_string(job) + " is replacing rank " + std::to_string(rank));
  return exit_done;
}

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

int perform_checkpoint(session& context, const invocation& given) {
  const auto cluster = context.connect(given);
  context.out.line(cluster->calls().checkpoint(context.choose_job(*cluster, given)).string());
  return exit_done;
}

} // namespace

command scale_command() {
  return {"scale",
          "Sets a job's number of workers, without losing a step.",
          "scale 1 6",
          {job_operand(), {"N", "", "the number of workers to keep up"}},
          perform_scale};
}

command drain_command() {
  return {"drain",
          "Takes one worker out of a job, and does not replace it.",
          "drain 1 0",
          {job_operand(), {"RANK", "", "the worker's rank, as status shows it"}},
          perform_drain};
}

command replace_command() {
  return {"replace",
          "Kills a worker that is stuck; the others go on, and a new one joins.",
          "replace 1 2",
          {job_operand(),
           {"RANK", "", "the worker's rank, as status shows it"},
           {"--force", "", "even if it is the last that holds the state, which loses steps"}},
          perform_replace};
}

command cancel_command() {
  return {"cancel",
          "Stops a job, and returns when its workers are idle or killed.",
          "cancel 1",
          {job_operand()},
          perform_cancel};
}

command checkpoint_command() {
  return {"checkpoint",
          "Saves a job's state while it trains on, and prints where.",
          "checkpoint 1",
          {job_operand()},
          perform_checkpoint};
}

} // namespace troupe
