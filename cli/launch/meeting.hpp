#pragma once

#include "actors/client/hosting.hpp"
#include "actors/script/runner_link.hpp"
#include "base/scope_exit.hpp"
#include "cli/cluster/slurm_meeting.hpp"
#include "cli/launch/job_plan.hpp"
#include "cli/launch/meeting_file.hpp"
#include "net/gate.hpp"

namespace troupe {

/// A runner's place in its job: the link, and the supervisor if this process hosts it.
class meeting {
public:
  /// Returns once it has joined. Throws if it cannot in time.
  meeting(job_plan& plan, const std::function<void()>& wake);

  bool hosts() const { return supervisor_.has_value(); }
  runner_link& link() { return *link_; }

  /// Stops listening at a static endpoint, if this process does. Returns whether it did.
  bool lend_port();
  /// Throws `input_error` if something else has taken it.
  void reclaim_port();

  /// Leaves the job. Returns whether other jobs need the supervisor here; if not, none can start
  /// to.
  bool leave();
  /// After that: whether any job still does.
  bool is_needed();

private:
  endpoint host_at(const endpoint& listen);
  bool try_hosting();
  void meet_at_endpoint();
  void meet_through_slurm();
  void connect(const endpoint& supervisor);

  job_plan& plan_;
  std::function<void()> wake_;
  std::optional<meeting_file> file_;
  std::optional<gate> door_; ///< At a static endpoint. The supervisor has a port of its own.
  bool door_is_open_ = false;
  std::optional<hosted_supervisor> supervisor_;
  scope_exit<std::function<void()>> door_closer_{[this] { lend_port(); }};
  std::optional<slurm_meeting> slurm_;
  std::optional<runner_link> link_;
};

/// Throws `input_error` if this host has no cluster key: a new one could not be `supervisor`'s.
void require_cluster_key(const endpoint& supervisor);

} // namespace troupe
