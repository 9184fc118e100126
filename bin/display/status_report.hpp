#pragma once

#include "actors/state/status.hpp"

#include <string>

namespace troupe {

/// What `status` prints: lines of printable text.
std::string status_text(const cluster_status& cluster);
std::string status_text(const job_status& job);

/// What `status --json` prints: one line of ASCII.
std::string status_json(const cluster_status& cluster);
std::string status_json(const job_status& job);

} // namespace troupe
