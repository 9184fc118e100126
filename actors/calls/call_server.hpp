#pragma once

#include "actors/worker/compute_thread.hpp"

namespace troupe {

/// Makes this process a group's worker: waits for its driver behind a gate of its own, has
/// `compute` run the calls, and ends the process when the driver hangs up. Returns the port.
uint16_t serve_calls(const worker_identity& identity, compute_thread& compute);

} // namespace troupe
