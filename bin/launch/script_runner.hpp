#pragma once

#include "bin/launch/plan.hpp"

#include <csignal>

namespace troupe {

/// Runs attempts until one succeeds, the restarts are used up, or a signal ends the job. `signals`
/// are blocked, and hold SIGCHLD and `abandon_signal`. Returns the exit status.
int run_script(const launch_plan& plan, const sigset_t& signals);

/// Has `run_script` kill its workers at once.
inline constexpr int abandon_signal = SIGPWR;

} // namespace troupe
