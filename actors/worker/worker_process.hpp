#pragma once

#include <cstdint>
#include <functional>

namespace troupe {

class compute_thread;
struct worker_identity;

/// `serve_calls`, which needs libtorch as the rest of a worker's actor does not.
using call_service = std::function<uint16_t(const worker_identity&, compute_thread&)>;

/// Starts the actor, and makes this thread the compute thread.
int run_worker_process(const call_service& serve_calls);

} // namespace troupe
