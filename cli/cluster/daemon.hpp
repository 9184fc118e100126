#pragma once

#include "cli/cluster/daemon_order.hpp"

// The part of `up` and `down` that runs on each host. A daemon's record, log and cluster file are
// in TROUPE_HOME/clusters/ADDRESS/HOST, so that hosts can share a home.

namespace troupe {

/// Stores the key and starts the daemon, unless it runs. It changes this process's environment
/// and working directory to the daemon's. Throws if the host has another key.
daemon_answer start_daemon(const daemon_order& order);

/// Sends SIGTERM and waits for as long as the daemon says that it is saving jobs. One that has
/// said nothing for a while gets SIGKILL.
daemon_answer stop_daemon(const daemon_order& order);

/// In an agent or a supervisor that has shut down: returns its exit status if no steps are `lost`.
/// Otherwise it leaves word for `down`, and throws.
int end_daemon(const std::string& lost);

} // namespace troupe
