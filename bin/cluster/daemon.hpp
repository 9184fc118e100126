#pragma once

#include "bin/cluster/daemon_order.hpp"

#include <chrono>

// The part of `up` and `down` that runs on each host. A daemon's record, log and cluster file are
// in TROUPE_HOME/clusters/ADDRESS/HOST, so that hosts can share a home.

namespace troupe {

/// Stores the key and starts the daemon, unless it runs. It changes this process's environment
/// and working directory to the daemon's. Throws if the host has another key.
daemon_answer start_daemon(const daemon_order& order);

/// Sends SIGTERM and waits, and sends SIGKILL if the daemon takes longer than it ever should.
daemon_answer stop_daemon(const daemon_order& order);

/// The longest that `stop_daemon` takes.
inline constexpr std::chrono::seconds longest_daemon_stop{45};

} // namespace troupe
