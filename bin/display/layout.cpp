#include "bin/display/layout.hpp"

#include "config/text.hpp"

#include <algorithm>

namespace troupe {
namespace {

bool starts_a_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80;
}

} // namespace

size_t columns_of(std::string_view text) {
  return static_cast<size_t>(std::ranges::count_if(text, starts_a_character));
}

std::string_view first_columns(std::string_view text, size_t columns) {
  size_t end = 0;
  for (size_t taken = 0; end < text.size(); ++end)
    if (starts_a_character(text[end]) && taken++ == columns)
      break;
  return text.substr(0, end);
}

std::string table(std::vector<std::vector<std::string>> rows) {
  std::vector<size_t> widths;
  for (auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      widths[i] = std::max(widths[i], columns_of(row[i]));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      text.append(row[i]).append(widths[i] - columns_of(row[i]) + 2, ' ');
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
