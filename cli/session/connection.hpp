#pragma once

#include "actors/client/client.hpp"
#include "actors/client/hosting.hpp"
#include "cli/display/screen.hpp"
#include "cli/session/discovery.hpp"

namespace troupe {

/// A command's way to a cluster: someone else's, or one that this process hosts.
class connection {
public:
  connection(const endpoint& supervisor, const cluster_settings& settings);

  /// Hosts a supervisor on loopback and an agent. On `stop` it does not wait for the agent.
  connection(const cluster_settings& settings, screen& out, const std::stop_token& stop);

  /// A hosted cluster's jobs are cancelled, and its processes end.
  ~connection();

  client& calls() { return *client_; }
  const endpoint& address() const { return address_; }
  bool is_hosted() const { return supervisor_.has_value(); }

  std::vector<job_id> running_jobs() { return client_->running_jobs(); }

  /// After this one has failed: a connection to whichever supervisor has the address now, or none
  /// if this one works again. Throws if there is no supervisor.
  std::shared_ptr<connection> successor();

  /// Waits until a hosted cluster has no job running, since leaving would cancel it.
  /// Returns false on `stop`.
  bool outlast_hosted_jobs(screen& out, const std::stop_token& stop);

private:
  cluster_settings settings_;
  std::optional<hosted_supervisor> supervisor_;
  endpoint address_;
  std::optional<agent_service> agent_;
  std::optional<client> client_;
};

} // namespace troupe
