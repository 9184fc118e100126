#pragma once

#include <cstdint>
#include <string>

namespace troupe {

/// Something that a worker's compute thread did in a traced step.
struct trace_span {
  std::string name;
  int64_t begin_ns = 0; ///< Since 1970, by the clock of the worker's host.
  int64_t length_ns = 0;
};

} // namespace troupe
