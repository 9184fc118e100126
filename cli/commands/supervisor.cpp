#include "cli/cluster/daemon.hpp"
#include "cli/commands/table.hpp"
#include "cli/session/session.hpp"

namespace troupe {
namespace {

constexpr const char* default_address = "127.0.0.1:7447";

int perform_supervisor(session& context, const invocation& given) {
  // TROUPE_SUPERVISOR may name a cluster on another host, so it does not say where to listen.
  const auto choice = read_cluster_choice(given, false);
  auto listen = choice.supervisor.value_or(parse_endpoint(default_address));
  if (given.has("--listen"))
    listen = read_endpoint("--listen", given.text("--listen"));
  else if (!choice.plan.listen.value.empty())
    listen = read_endpoint("supervisor.listen", choice.plan.listen.value);
  const auto stop = context.signals.token();
  ignore_warning_signals();
  hosted_supervisor supervisor(
      listen, choice.plan.settings, [&](const std::string& text) { context.out.notice(text); },
      given.has("--state") ? given.text("--state") : choice.plan.state);
  context.out.line("listening on " + to_string(supervisor.address()));
  if (const auto& metrics = supervisor.metrics_address(); !metrics.empty())
    context.out.line("metrics at http://" + metrics + "/metrics");
  sleep_unless_stopped(stop);
  return end_daemon(supervisor.shut_down());
}

} // namespace

command supervisor_command() {
  return {
      .name = "supervisor",
      .summary = "Runs a cluster's supervisor. Without --state, its jobs end with it.",
      .example = "supervisor --listen 0.0.0.0:7447",
      .parameters = {{"--listen", "HOST:PORT",
                      std::string("default: ") + default_address + "; port 0 picks one"},
                     {"--state", "DIR", "keep jobs here, so that they train on through a restart"},
                     metrics_option()},
      .perform = perform_supervisor,
      .in_console = false};
}

} // namespace troupe
