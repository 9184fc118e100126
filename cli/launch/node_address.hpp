#pragma once

#include "actors/state/script_protocol.hpp"

#include <optional>

namespace troupe {

/// Where a node is, among those of one attempt.
struct node_address {
  std::string address; ///< No loopback, unless all are on this host.
  std::optional<std::string> interface;
  bool name_misleads = false; ///< There are other hosts, and this one's name does not lead here.
};

node_address locate_node(const script_prepare& ranks);

/// Where the host that knows itself as `host` listens for nodes, which may know it otherwise.
std::string meeting_listen_address(const std::string& host);

} // namespace troupe
