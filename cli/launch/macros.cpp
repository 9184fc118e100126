#include "cli/launch/macros.hpp"

#include <algorithm>

namespace troupe {

std::string expand_macros(const std::string& text,
                          const std::map<std::string, std::string>& values) {
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  std::string result;
  for (auto at = text.begin(); at != text.end();) {
    result += *at++;
    if (result.back() != '$' || at == text.end())
      continue;
    if (*at == '$') {
      ++at;
      continue;
    }
    const int braces = *at == '{' ? 1 : 0;
    const auto end = std::find_if_not(at + braces, text.end(), is_in_name);
    const auto value = values.find({at + braces, end});
    if (value != values.end() && (braces == 0 || (end != text.end() && *end == '}'))) {
      result.pop_back();
      result += value->second;
      at = end + braces;
    }
  }
  return result;
}

} // namespace troupe
