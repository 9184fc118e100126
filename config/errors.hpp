#pragma once

#include "troupe/errors.hpp"

#include <stdexcept>
#include <string>

namespace troupe {

/// Throws unless `holds`. It is on in release builds: going on would corrupt a job.
inline void invariant(bool holds, const char* statement) {
  if (!holds)
    throw std::logic_error(std::string("broken invariant (a bug in troupe): ") + statement);
}

} // namespace troupe
