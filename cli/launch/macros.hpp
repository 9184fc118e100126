#pragma once

#include <map>
#include <string>

namespace troupe {

/// `text` with a value for each `$name` and `${name}` that has one, and `$` for `$$`.
std::string expand_macros(const std::string& text,
                          const std::map<std::string, std::string>& values);

} // namespace troupe
