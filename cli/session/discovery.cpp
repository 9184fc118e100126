#include "cli/session/discovery.hpp"

#include "base/errors.hpp"
#include "base/home.hpp"
#include "net/supervisor_record.hpp"

#include <cstdlib>

namespace troupe {

cluster_choice read_cluster_choice(const invocation& given, bool use_environment) {
  cluster_choice choice;
  if (given.has("--config-file"))
    choice.plan = read_cluster_plan(given.text("--config-file"));
  if (given.has("--metrics"))
    choice.plan.settings.metrics =
        as_metrics_address({"--metrics", given.text("--metrics"), "the command line"});
  const char* variable = use_environment ? std::getenv("TROUPE_SUPERVISOR") : nullptr;
  if (given.has("--supervisor"))
    choice.supervisor = read_endpoint("--supervisor", given.text("--supervisor"));
  else if (!choice.plan.settings.supervisor.empty())
    choice.supervisor = read_endpoint("supervisor.address", choice.plan.settings.supervisor);
  else if (variable != nullptr && *variable != '\0')
    choice.supervisor = read_endpoint("TROUPE_SUPERVISOR", variable);
  return choice;
}

parameter metrics_option() {
  return {"--metrics", "[HOST:]PORT",
          "serve Prometheus text at /metrics; on loopback with no HOST"};
}

void refuse_metrics_unless(bool hosts_supervisor, const invocation& given) {
  if (!hosts_supervisor && given.has("--metrics"))
    throw input_error("--metrics is for the command that starts the supervisor, and this one uses "
                      "a supervisor that runs already");
}

endpoint read_endpoint(const std::string& origin, const std::string& text) {
  try {
    return parse_endpoint(text);
  } catch (const input_error& error) {
    throw input_error(origin + ": " + error.what());
  }
}

std::optional<endpoint> look_for_supervisor(const cluster_choice& choice) {
  if (choice.supervisor)
    return choice.supervisor;
  const auto live = live_supervisors(troupe_home());
  if (live.size() <= 1)
    return live.empty() ? std::nullopt : std::optional(live.front().address);
  std::string list;
  for (const auto& one : live)
    list += (list.empty() ? "" : ", ") + to_string(one.address) + " (pid " +
            std::to_string(one.pid) + " on " + one.host + ")";
  throw input_error("several supervisors are running, so name one with --supervisor: " + list);
}

endpoint find_supervisor(const cluster_choice& choice) {
  if (auto found = look_for_supervisor(choice))
    return *found;
  throw std::runtime_error("no supervisor is running (none is recorded in " +
                           troupe_home().string() +
                           "); start a job or a supervisor, or name one with --supervisor");
}

} // namespace troupe
