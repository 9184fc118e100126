#pragma once

#include "actors/agent/node_setup.hpp"
#include "actors/state/checkup.hpp"

#include <stop_token>

// The checks of `doctor` that run on a node. They block.

namespace troupe {

/// Tries the worker program, its libtorch and the GPUs that `node` offers, for a minute at most.
std::vector<finding> inspect_node(const node_setup& node, const std::stop_token& stop);

/// Connects to each of `peers`, all at once and for three seconds at most.
std::vector<finding> reach_peers(const std::vector<node_port>& peers);

} // namespace troupe
