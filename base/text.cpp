#include "base/text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace troupe {
namespace {

/// The bytes of the character that starts `text`; 0 if it is bad UTF-8 or steers a terminal.
size_t harmless_length(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto length = ::utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                         std::ssize(text), &code);
  const bool reorders_or_breaks_the_line =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return length < 0 || ::utf8proc_category(code) == UTF8PROC_CATEGORY_CC ||
                 reorders_or_breaks_the_line
             ? 0
             : length;
}

std::string escape_byte(unsigned char byte) {
  constexpr std::string_view digits = "0123456789abcdef";
  switch (byte) {
  case '\n':
    return "\\n";
  case '\r':
    return "\\r";
  case '\t':
    return "\\t";
  default:
    return {'\\', 'x', digits[byte / 16], digits[byte % 16]};
  }
}

/// The insertions, deletions, changes and swaps of neighbours that turn `a` into `b`.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost[a.size()][b.size()];
}

std::string two_units(int64_t large, const char* large_unit, int64_t small,
                      const char* small_unit) {
  auto text = std::to_string(large) + " " + large_unit;
  return small == 0 ? text : text + " " + std::to_string(small) + " " + small_unit;
}

} // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = harmless_length(text);
    if (length == 0)
      result += escape_byte(static_cast<unsigned char>(text[0]));
    else
      result += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  constexpr size_t most_shown = 200;
  return '"' + printable(text.substr(0, most_shown)) + (text.size() > most_shown ? "...\"" : "\"");
}

std::string canonical_name(std::string_view name) {
  std::string result(name);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z')
      c = static_cast<char>(c - 'A' + 'a');
    else if (c == '_')
      c = '-';
  }
  return result;
}

std::string did_you_mean(std::string_view word, std::span<const std::string> candidates) {
  const size_t most_edits = std::clamp<size_t>(word.size() / 3, 1, 3);
  const std::string* nearest = nullptr;
  size_t least = SIZE_MAX;
  for (const auto& candidate : candidates) {
    if (word.size() > 4 * candidate.size())
      continue;
    const size_t distance = edit_distance(canonical_name(word), canonical_name(candidate));
    const bool one_extends_the_other = std::min(word.size(), candidate.size()) >= 3 &&
                                       (word.starts_with(candidate) || candidate.starts_with(word));
    if ((distance <= most_edits || one_extends_the_other) && distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest == nullptr ? "" : "; did you mean " + in_quotes(*nearest) + "?";
}

std::string format_duration(std::chrono::milliseconds time) {
  const int64_t ms = time.count();
  if (ms < 1000)
    return std::to_string(ms) + " ms";
  if (ms < 59'950) {
    const int64_t tenths = (ms + 50) / 100;
    const auto fraction = tenths % 10 == 0 ? "" : "." + std::to_string(tenths % 10);
    return std::to_string(tenths / 10) + fraction + " s";
  }
  const int64_t seconds = ms / 1000 + (ms % 1000 >= 500 ? 1 : 0);
  if (seconds < 3600)
    return two_units(seconds / 60, "min", seconds % 60, "s");
  const int64_t minutes = (seconds + 30) / 60;
  return two_units(minutes / 60, "h", minutes % 60, "min");
}

} // namespace troupe
