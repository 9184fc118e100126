#include "bin/commands/table.hpp"
#include "bin/session.hpp"

namespace troupe {
namespace {

int perform_checkpoint(session& context, const invocation& given) {
  const auto cluster = context.connect(given);
  context.out.line(cluster->calls().checkpoint(context.choose_job(*cluster, given)).string());
  return exit_done;
}

} // namespace

command checkpoint_command() {
  return {"checkpoint",
          "Saves a job's state while it trains on, and prints where.",
          "checkpoint 1",
          {job_operand()},
          perform_checkpoint};
}

} // namespace troupe
