#pragma once

#include "troupe/errors.hpp"

#include <stdexcept>
#include <string>

namespace troupe {

/// The training has gone wrong in a way that trying the step again would only hide.
class training_error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Throws unless `holds`. It is on in release builds: going on would corrupt a job.
inline void invariant(bool holds, const char* statement) {
  if (!holds)
    throw std::logic_error(std::string("broken invariant (a bug in troupe): ") + statement);
}

} // namespace troupe
