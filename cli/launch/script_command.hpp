#pragma once

#include "cli/session/command.hpp"

namespace troupe {

/// What a worker runs, starting with a path. Throws `input_error` if that or the script is missing.
std::vector<std::string> script_command(const invocation& given);

/// The same for an interpreter that imports torch, and then waits to be let go on descriptor 3.
std::vector<std::string> waiting_command(const invocation& given, bool uses_torch);

} // namespace troupe
