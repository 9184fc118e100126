#pragma once

#include <optional>
#include <string>

namespace troupe {

/// Whether `host` is `localhost`, or this machine's name or one of its addresses. No name is
/// looked up, since it may be one that only ssh knows.
bool is_this_host(const std::string& host);

/// The address from which this machine would reach `host`. Nothing is sent to it.
std::optional<std::string> address_toward(const std::string& host);

} // namespace troupe
