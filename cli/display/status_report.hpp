#pragma once

#include "cli/display/diagnosis.hpp"

#include <string>

namespace troupe {

/// What `status` prints: lines of printable text.
std::string status_text(const cluster_status& cluster, const command_style& typed = {});
std::string status_text(const job_status& job, const command_style& typed = {});

/// What `status --json` prints: one line of ASCII.
std::string status_json(const cluster_status& cluster);
std::string status_json(const job_status& job);

} // namespace troupe
