#pragma once

#include "tests/data/file_bytes.hpp"

#include <random>

namespace troupe::testing {

/// A table's cells as a spreadsheet holds them. The first row is the header.
using sheet = std::vector<std::vector<std::string>>;

/// One way to save a sheet.
struct csv_style {
  std::string separator = ",";
  std::string line_end = "\n";
  bool decimal_comma = false;
  bool quote_all = false;
  bool capital_header = false;
  bool empty_rows = false; ///< Blank ones and ones of separators alone, all over the table.
  bool last_line_end = true;
  bool spare_column = false; ///< A separator at the end of each row.
  std::string title;
  const char* encoding = "UTF-8";
  bool mark = false; ///< A byte order mark.
  bool packed = false;
};

inline std::string saved_cell(std::string cell, const csv_style& style) {
  if (style.decimal_comma && cell.find_first_not_of("0123456789+-.e") == cell.npos)
    std::ranges::replace(cell, '.', ',');
  if (!style.quote_all && cell.find_first_of(style.separator.substr(0, 1) + "\"\n") == cell.npos)
    return cell;
  std::string quoted = "\"";
  for (const char c : cell)
    quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

inline std::string saved(sheet cells, const csv_style& style = {}) {
  if (style.capital_header)
    for (auto& name : cells.front())
      for (char& c : name)
        c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  std::string text = style.mark ? "\uFEFF" : "";
  if (!style.title.empty())
    text += saved_cell(style.title, style) + style.line_end;
  for (size_t index = 0; index < cells.size(); ++index) {
    auto& row = cells[index];
    if (style.empty_rows && index % 3 == 0)
      text += (index % 2 == 0 ? "" : style.separator + style.separator) + style.line_end;
    for (auto& cell : row)
      cell = saved_cell(cell, style);
    text += fmt::format("{}{}", fmt::join(row, style.separator),
                        style.spare_column ? style.separator : "");
    if (style.last_line_end || index + 1 < cells.size())
      text += style.line_end;
  }
  const auto bytes = encoded(text, style.encoding);
  return style.packed ? gzip(bytes) : bytes;
}

inline csv_style random_style(std::mt19937& random) {
  const auto one_of = [&](std::initializer_list<const char*> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const auto maybe = [&] { return random() % 3 == 0; };
  csv_style style{.separator = one_of({",", ", ", ";", "\t", "|"}),
                  .line_end = one_of({"\n", "\r\n", "\r"}),
                  .decimal_comma = maybe(),
                  .quote_all = maybe(),
                  .capital_header = maybe(),
                  .empty_rows = maybe(),
                  .last_line_end = !maybe(),
                  .spare_column = maybe(),
                  .title = one_of({"", "", "Trees", "Survey of 2024, \"final\"; 12.5 ha", "2024"}),
                  .encoding = one_of({"UTF-8", "UTF-8", "UTF-16LE", "UTF-16BE", "WINDOWS-1252"}),
                  .packed = maybe()};
  style.mark = style.encoding[0] == 'U' && maybe();
  return style;
}

} // namespace troupe::testing
