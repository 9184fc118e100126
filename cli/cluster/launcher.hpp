#pragma once

#include "actors/state/status.hpp"
#include "cli/cluster/host_link.hpp"
#include "cli/display/screen.hpp"
#include "net/endpoint.hpp"

#include <optional>

namespace troupe {

/// Starts and stops the cluster that a file describes, and tells how each of its parts fared.
class launcher {
public:
  /// Throws `input_error` if the file does not describe a cluster.
  launcher(const std::filesystem::path& file, screen& out);

  /// Starts what is missing, giving each part `patience`. Returns whether all nodes have joined.
  bool up(std::chrono::milliseconds patience);

  /// Stops the agents, and then the supervisor. Returns whether all of them stopped in good order.
  bool down();

private:
  /// The supervisor or one node's agent.
  struct part {
    std::string title;
    host_link link;
    daemon_order order;
  };

  std::optional<cluster_status> survey() const;
  bool start_supervisor(std::chrono::milliseconds patience);
  bool stop(const std::vector<part>& parts);
  void complain(const part& about, const std::string& what, const daemon_answer& answer);

  screen& out_;
  cluster_plan plan_;
  endpoint address_;
  std::optional<part> supervisor_;
  std::vector<part> agents_; ///< In the order of the plan's nodes.
};

} // namespace troupe
