#pragma once

#include <string>

namespace troupe {

/// The whole life of a process that acts as the `troupe` command. `program` is the default of
/// `job.program`. Returns the exit status.
int perform_command_line(int argc, char** argv, const std::string& program);

} // namespace troupe
