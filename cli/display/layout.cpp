#include "cli/display/layout.hpp"

#include "base/text.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <utf8proc.h>

namespace troupe {
namespace {

/// Takes the first character off `text`, and returns its columns. A bad byte counts as one.
size_t take_character(std::string_view& text) {
  utf8proc_int32_t code = 0;
  const auto bytes = ::utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                        std::ssize(text), &code);
  text.remove_prefix(bytes > 0 ? static_cast<size_t>(bytes) : 1);
  return bytes > 1 ? static_cast<size_t>(::utf8proc_charwidth(code)) : 1;
}

} // namespace

bool is_utf8(std::string_view text) {
  return ::utf8proc_decompose(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                              std::ssize(text), nullptr, 0, UTF8PROC_STABLE) >= 0;
}

size_t columns_of(std::string_view text) {
  size_t columns = 0;
  while (!text.empty())
    columns += take_character(text);
  return columns;
}

std::string_view first_columns(std::string_view text, size_t columns) {
  size_t taken = 0;
  for (auto rest = text; !rest.empty();) {
    const size_t end = text.size() - rest.size();
    taken += take_character(rest);
    if (taken > columns)
      return text.substr(0, end);
  }
  return text;
}

std::string shortened(std::string_view text, size_t columns) {
  size_t width = columns_of(text);
  if (width <= columns)
    return std::string(text);
  const auto start = first_columns(text, columns / 3);
  while (!text.empty() && columns_of(start) + 1 + width > columns)
    width -= take_character(text);
  return std::string(start) + "~" + std::string(text);
}

std::vector<std::string> wrapped(std::string_view text, size_t columns) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    auto line = first_columns(text, std::max<size_t>(columns, 2));
    if (const auto blank = text.rfind(' ', line.size());
        line.size() < text.size() && blank != text.npos && blank > 0)
      line = text.substr(0, blank);
    lines.emplace_back(line);
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ', line.size())));
  }
  return lines;
}

std::string table(std::vector<std::vector<std::string>> rows, size_t width) {
  std::vector<size_t> widths;
  for (auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      widths[i] = std::max(widths[i], columns_of(row[i]));
    }
  }
  constexpr size_t least_room = 30;
  size_t indent = 0;
  for (size_t i = 0; i + 1 < widths.size(); ++i)
    indent += widths[i] + 2;
  const size_t room = std::max(width - std::min(width, indent), least_room);
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      if (i + 1 < widths.size() || widths[i] <= room)
        text.append(row[i]).append(widths[i] - columns_of(row[i]) + 2, ' ');
      else
        text +=
            fmt::format("{}", fmt::join(wrapped(row[i], room), "\n" + std::string(indent, ' ')));
    text.erase(text.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

std::string count_of(int64_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

std::string list_of(const std::vector<int>& numbers) {
  constexpr size_t most_shown = 32;
  std::string text;
  for (size_t i = 0; i < std::min(numbers.size(), most_shown); ++i)
    text += (i == 0 ? "" : " ") + std::to_string(numbers[i]);
  if (numbers.size() > most_shown)
    text += " and " + std::to_string(numbers.size() - most_shown) + " more";
  return text;
}

} // namespace troupe
