#pragma once

#include "base/trace_span.hpp"

#include <functional>
#include <vector>

namespace troupe {

/// Calls `work`, and returns the span `name` around it, then those of libtorch's operators and of
/// the named scopes that it ran on this thread. Operators past the first 10,000 spans are left out.
std::vector<trace_span> trace_of(const std::string& name, const std::function<void()>& work);

} // namespace troupe
