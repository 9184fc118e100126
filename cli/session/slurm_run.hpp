#pragma once

#include "cli/cluster/slurm.hpp"
#include "cli/session/session.hpp"

namespace troupe {

/// Makes this task of `srun` a node. The first task also hosts the supervisor, and returns what
/// `train` does once all have joined. The others return when that supervisor has gone.
int run_as_slurm_task(session& context, const slurm_task& me, const cluster_settings& settings,
                      const std::function<int(connection&)>& train);

} // namespace troupe
