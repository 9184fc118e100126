#pragma once

#include <nlohmann/json.hpp>

namespace troupe {

/// One line of ASCII. Bad UTF-8 becomes U+FFFD, and a number that is not finite becomes null.
inline std::string json_line(const nlohmann::ordered_json& value) {
  return value.dump(-1, ' ', true, nlohmann::ordered_json::error_handler_t::replace);
}

} // namespace troupe
