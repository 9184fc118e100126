#include "base/errors.hpp"
#include "base/text.hpp"
#include "cli/cluster/daemon.hpp"
#include "cli/cluster/launcher.hpp"
#include "cli/commands/table.hpp"
#include "cli/session/session.hpp"
#include "config/values.hpp"

#include <unistd.h>

namespace troupe {
namespace {

launcher launcher_for(session& context, const invocation& given) {
  if (!given.has("--config-file") || given.has("--supervisor"))
    throw input_error("up and down take their cluster from --config-file alone, as in "
                      "--config-file config/cluster.ini");
  return {given.text("--config-file"), context.out};
}

int perform_up(session& context, const invocation& given) {
  const auto patience =
      as_duration({"--timeout", given.has("--timeout") ? given.text("--timeout") : "60s", "up"},
                  std::chrono::milliseconds(1));
  return launcher_for(context, given).up(patience) ? exit_done : exit_failed;
}

int perform_down(session& context, const invocation& given) {
  return launcher_for(context, given).down() ? exit_done : exit_failed;
}

/// All of standard input, or enough to fail on. A terminal holds no order, and is not waited for.
std::string read_order() {
  constexpr size_t most_bytes = size_t{8} << 20U;
  std::string bytes;
  char block[4096];
  for (ssize_t count = 0; ::isatty(STDIN_FILENO) == 0 && bytes.size() < most_bytes &&
                          (count = ::read(STDIN_FILENO, block, sizeof block)) > 0;)
    bytes.append(block, static_cast<size_t>(count));
  return bytes;
}

int perform_daemon(session& /*context*/, const invocation& given) {
  const auto action = given.text("ACTION");
  if (action != "start" && action != "stop")
    throw input_error("daemon: ACTION must be start or stop, not " + in_quotes(action));
  const auto order = decode_order(read_order());
  daemon_answer answer;
  try {
    answer = action == "start" ? start_daemon(order) : stop_daemon(order);
  } catch (const std::exception& error) {
    answer.problem = error.what();
  }
  write_all(STDOUT_FILENO, encode(answer), "cannot answer");
  return exit_done;
}

} // namespace

command up_command() {
  return {.name = "up",
          .summary = "Starts what is missing of a cluster, here or over ssh, and waits for it.",
          .example = "up --config-file config/cluster.ini",
          .parameters = {{"--timeout", "TIME", "how long a node may take to join (default: 60s)"}},
          .perform = perform_up,
          .in_console = false};
}

command down_command() {
  return {.name = "down",
          .summary = "Stops what `up` started. Running jobs take a checkpoint first.",
          .example = "down --config-file config/cluster.ini",
          .perform = perform_down,
          .in_console = false};
}

command daemon_command() {
  return {.name = "daemon",
          .summary = "Does the work of `up` or `down` on one host. They run it; you need not.",
          .example = "daemon start",
          .parameters = {{"ACTION", "", "start or stop; the rest comes on standard input"}},
          .perform = perform_daemon,
          .in_console = false};
}

} // namespace troupe
