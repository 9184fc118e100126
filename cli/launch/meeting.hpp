#pragma once

#include "actors/client/hosting.hpp"
#include "actors/script/runner_link.hpp"
#include "cli/cluster/slurm_meeting.hpp"
#include "cli/launch/job_plan.hpp"

namespace troupe {

/// A runner's place in its job: the link, and the supervisor if this process hosts it.
class meeting {
public:
  /// Returns once it has joined, and fills in this node's address. Throws if it cannot in time.
  meeting(job_plan& plan, const std::function<void()>& wake);

  bool hosts() const { return supervisor_.has_value(); }
  runner_link& link() { return *link_; }

private:
  endpoint host_at(const endpoint& listen);
  void meet_at_endpoint();
  void meet_through_slurm();
  void connect(const endpoint& supervisor);

  job_plan& plan_;
  std::function<void()> wake_;
  std::shared_ptr<void> temporary_home_;
  std::optional<hosted_supervisor> supervisor_;
  std::optional<slurm_meeting> slurm_;
  std::optional<runner_link> link_;
};

/// Throws `input_error` if this host has no cluster key: a new one could not be `supervisor`'s.
void require_cluster_key(const endpoint& supervisor);

} // namespace troupe
