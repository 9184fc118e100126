#pragma once

#include "cli/session/command.hpp"

#include <optional>

namespace troupe {

/// The flags that `launch` honours, for its help.
std::vector<parameter> launch_parameters();

/// Reads a command line as torchrun does: both spellings, unique prefixes, defaults from `PET_`
/// variables, all after the script as `ARGS`, and the whole line as `WORDS`. Returns nothing if
/// help was asked for.
std::optional<invocation> parse_launch(const std::vector<std::string>& words);

} // namespace troupe
