#pragma once

#include "base/errors.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <string>

namespace troupe {

/// Whether `key` names something below a place, in the same way in every store.
inline bool is_object_key(const std::string& key) {
  const auto framed = "/" + key + "/";
  const auto holds = [&](const char* part) { return framed.find(part) != std::string::npos; };
  return !holds("//") && !holds("/./") && !holds("/../") &&
         std::ranges::none_of(key, [](unsigned char each) { return each < ' '; });
}

inline void check_object_key(const std::string& key) {
  if (!is_object_key(key))
    throw input_error(in_quotes(key) + " cannot name an object: it has a control character, or a "
                                       "part that is empty, \".\" or \"..\"");
}

/// The same for the beginning of a key, which may be empty.
inline void check_key_prefix(const std::string& prefix) {
  check_object_key(prefix + "*");
}

} // namespace troupe
