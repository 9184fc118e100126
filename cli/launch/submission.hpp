#pragma once

#include "actors/client/client.hpp"
#include "cli/launch/runner_plan.hpp"

#include <csignal>

// Handing a script to a running cluster, whose agents start this same command line on their nodes.

namespace troupe {

/// The job goes on without this process.
job_id submit_script(client& calls, const invocation& given, const runner_plan& plan);

/// Prints the job's output, passes signals on, and returns the exit status. `signals` are as for
/// `run_script`. The job ends with this process.
int attend_script(client& calls, const invocation& given, const runner_plan& plan,
                  const sigset_t& signals);

} // namespace troupe
