#pragma once

#include "cli/launch/runner_plan.hpp"

#include <csignal>

namespace troupe {

/// Joins the job, and runs this node's part of each attempt until the job or a signal ends that.
/// `signals` are blocked, and hold SIGCHLD and the two below. Returns the exit status.
int run_script(runner_plan plan, const sigset_t& signals);

/// Has `run_script` kill its workers at once.
inline constexpr int abandon_signal = SIGPWR;

/// Tells the thread that waits for signals that another has something for it.
inline constexpr int wake_signal = SIGURG;

/// Prints how a job has ended, unless all went well, and returns the exit status.
int report_outcome(const script_over& outcome);

} // namespace troupe
