#pragma once

#include "troupe/functions.hpp"

namespace troupe {

// These look up what the program has registered, and throw `detail::type_mismatch` for a name that
// it lacks.

/// A method of the class `owner`, which may be empty, or else a function.
detail::procedure find_procedure(const std::string& owner, const std::string& name);

detail::procedure find_constructor(const std::string& owner);

} // namespace troupe
