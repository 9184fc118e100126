#include "cli/session/connection.hpp"

#include "base/errors.hpp"

namespace troupe {

connection::connection(const endpoint& supervisor, const cluster_settings& settings)
    : settings_(settings), address_(supervisor), client_(std::in_place, supervisor, settings) {}

connection::connection(const cluster_settings& settings, screen& out, const std::stop_token& stop)
    // The job's events say all that this supervisor's notices would.
    : supervisor_(std::in_place, endpoint{"127.0.0.1", 0}, settings, [](const std::string&) {}),
      address_(supervisor_->address()),
      agent_(std::in_place, address_, agent_options(), settings, out.notices()),
      client_(std::in_place, address_, settings) {
  if (const auto& metrics = supervisor_->metrics_address(); !metrics.empty())
    out.notice("metrics at http://" + metrics + "/metrics");
  agent_->wait_until_joined(stop);
}

connection::~connection() {
  // If the agent went first, these jobs would record the loss of their workers.
  try {
    for (const auto job : is_hosted() ? running_jobs() : std::vector<job_id>())
      client_->cancel(job, true);
  } catch (const std::exception&) {
    return; // The supervisor cancels what is left when it ends.
  }
}

std::shared_ptr<connection> connection::successor() {
  if (is_hosted())
    return nullptr;
  auto next = std::make_shared<connection>(address_, settings_);
  if (!client_->shares_state_with(*next->client_))
    return next;
  try {
    running_jobs();
    return nullptr;
  } catch (const input_error&) {
    return next; // The cluster has a new key.
  }
}

bool connection::outlast_hosted_jobs(screen& out, const std::stop_token& stop) {
  const job_observer deaf{[](const std::string&) {}, [](const job_progress&) {}};
  while (is_hosted() && !stop.stop_requested()) {
    const auto running = running_jobs();
    if (running.empty())
      break;
    out.line("waiting for job " + std::to_string(running.front()) +
             ", which this process hosts; Ctrl-C cancels it");
    client_->follow(running.front(), false, deaf, stop);
  }
  return !stop.stop_requested();
}

} // namespace troupe
