#pragma once

#include "cli/session/command.hpp"
#include <string>

// The rows of the table of commands.

namespace troupe {

command run_command();
command status_command();
command scale_command();
command drain_command();
command replace_command();
command watch_command();
command doctor_command();
command completion_command();
command cancel_command();
command checkpoint_command();
command wait_command();
command logs_command();
command launch_command();
command predict_command();
command generate_command();
command console_command();
command supervisor_command();
command agent_command();
command up_command();
command down_command();
command daemon_command();

/// The whole life of a process that acts as the `troupe` command. `program` is the default of
/// `job.program`. Returns the exit status.
int perform_command_line(int argc, char** argv, const std::string& program);

} // namespace troupe
