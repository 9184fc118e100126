#pragma once

#include <stdexcept>
#include <string>

namespace troupe {

/// Bad usage, settings or data: the user can mend it, and a command exits with status 2.
class input_error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Throws unless `holds`. It is on in release builds: going on would corrupt a job.
inline void invariant(bool holds, const char* statement) {
  if (!holds)
    throw std::logic_error(std::string("broken invariant (a bug in troupe): ") + statement);
}

} // namespace troupe
