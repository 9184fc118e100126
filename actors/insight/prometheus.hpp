#pragma once

#include "actors/state/status.hpp"

namespace troupe {

/// A cluster in Prometheus's text format 0.0.4. docs/metrics.md lists the series.
std::string prometheus_text(const cluster_status& cluster, int64_t supervisor_bytes);

} // namespace troupe
