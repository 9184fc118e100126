#pragma once

#include "cli/cluster/daemon_order.hpp"
#include "config/cluster_plan.hpp"

namespace troupe {

/// The way to `troupe daemon` on one host: directly if that is this machine, else over ssh.
class host_link {
public:
  /// Throws `input_error` for a bad `ssh` or `env`.
  explicit host_link(const host_plan& place);

  const std::string& host() const { return host_; }

  /// Has the host `start` or `stop` a daemon. Whatever goes wrong is told in the answer.
  daemon_answer call(const std::string& action, daemon_order order,
                     std::chrono::milliseconds patience) const;

private:
  std::string host_;
  std::string home_;
  std::string troupe_;
  std::vector<std::string> ssh_; ///< Empty for this machine.
  std::vector<std::string> env_;
};

} // namespace troupe
