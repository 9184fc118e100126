#include "cli/commands/table.hpp"
#include "cli/display/status_report.hpp"
#include "cli/session/session.hpp"

namespace troupe {
namespace {

int perform_status(session& context, const invocation& given) {
  const auto cluster = context.connect(given);
  const auto stop = context.console != nullptr ? context.signals.token() : std::stop_token();
  const auto print = [&](const auto& status) {
    context.out.lines(given.has("--json") ? status_json(status)
                                          : status_text(status, context.style_for(*cluster)));
  };
  if (given.has("JOB"))
    print(cluster->calls().status(context.choose_job(*cluster, given), stop));
  else
    print(cluster->calls().status(stop));
  context.out.require_written();
  return exit_done;
}

} // namespace

command status_command() {
  return {"status",
          "Shows nodes and jobs, or one job's ranks, step and why it waits.",
          "status 1 --json",
          {{"JOB", "", "the job's number; without it, the whole cluster", true},
           {"--json", "", "print one line of JSON"}},
          perform_status};
}

} // namespace troupe
