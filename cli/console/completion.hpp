#pragma once

#include "cli/session/connection.hpp"

#include <functional>
#include <string>
#include <vector>

namespace troupe {

/// One way to go on with the last word of a line.
struct completion {
  std::string shown; ///< For a list of them.
  std::string rest;  ///< What to append, escaped, and with a blank if that ends the word.
};

struct completion_scope {
  bool in_console = false; ///< Else in bash, where the line starts with the program's name.
  /// The cluster whose jobs to offer, by the options that are on the line. It may throw.
  std::function<std::shared_ptr<connection>(const invocation&)> cluster;
};

/// Completes commands, options, job numbers, settings and paths. `line` ends at the cursor.
std::vector<completion> complete(std::string_view line, const completion_scope& scope);

} // namespace troupe
