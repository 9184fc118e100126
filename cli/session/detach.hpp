#pragma once

#include "cli/session/session.hpp"

namespace troupe {

/// Forks a process that hosts a cluster, calls `submit` on it, and lives until the job has ended.
/// Returns the job's id, or throws what that process did. No thread may have been started yet.
job_id host_in_background(session& context, const cluster_settings& settings,
                          const std::function<job_id(client&)>& submit);

} // namespace troupe
