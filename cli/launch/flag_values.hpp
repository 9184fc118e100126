#pragma once

#include "cli/session/command.hpp"
#include "config/values.hpp"

#include <sstream>

namespace troupe {

/// A flag of `launch`, in the form that config/values.hpp reads.
inline setting flag_of(const invocation& given, const std::string& name) {
  return {.key = name, .value = given.text(name), .origin = "launch"};
}

inline std::vector<setting> parts_of(const setting& list, char separator) {
  std::vector<setting> parts;
  std::istringstream text(list.value);
  for (auto part = list; std::getline(text >> std::ws, part.value, separator);)
    parts.push_back(part);
  return parts;
}

} // namespace troupe
