#pragma once

#include "actors/state/status.hpp"

#include <optional>

// A detached job's own supervisor ends with it, perhaps before anyone has called `wait`. So it
// leaves the result in `TROUPE_HOME`, until the next supervisor starts on this host.

namespace troupe {

/// Keeps how the job ended, if that can be written.
void remember_last_job(const job_status& job);

/// The id, state, reason, step and output folder of that job.
std::optional<job_status> recall_last_job();

void forget_last_job();

} // namespace troupe
