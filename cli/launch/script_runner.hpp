#pragma once

#include "cli/launch/runner_plan.hpp"

#include <csignal>
#include <functional>

namespace troupe {

/// Joins the job, and runs this node's part of each attempt until the job or a signal ends that.
/// `signals` are blocked, and hold SIGCHLD and the two below. Returns the exit status.
///
/// If other jobs meet at this process's supervisor, it first gives that status to `detach`, and
/// serves them to their end.
int run_script(runner_plan plan, const sigset_t& signals, const std::function<void(int)>& detach);

/// Has `run_script` kill its workers at once.
inline constexpr int abandon_signal = SIGPWR;

/// Tells the thread that waits for signals that another has something for it.
inline constexpr int wake_signal = SIGURG;

/// Prints how a job has ended, unless all went well, and returns the exit status.
int report_outcome(const script_over& outcome);

} // namespace troupe
