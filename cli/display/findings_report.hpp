#pragma once

#include "actors/state/checkup.hpp"

#include <string>
#include <vector>

namespace troupe {

/// What `doctor` prints: a table in which nodes with the same finding share a row, and a summary.
std::string findings_text(const std::vector<finding>& findings, size_t width);

/// What `doctor --json` prints.
std::string findings_json(const std::vector<finding>& findings);

bool has_failure(const std::vector<finding>& findings);

} // namespace troupe
