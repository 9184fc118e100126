#pragma once

#include "base/unique_fd.hpp"

#include <map>
#include <memory>
#include <string>

namespace troupe {

/// Serves Horovod's rendezvous over HTTP, from a thread that lives as long as the result.
///
/// At `/SCOPE/KEY`, PUT stores a value, and GET gives it or 404. DELETE removes it; but in a scope
/// that `members` has a number for, it says that a rank is done, and the last clears the scope.
std::shared_ptr<void> serve_horovod_store(unique_fd listener, std::map<std::string, int> members);

} // namespace troupe
