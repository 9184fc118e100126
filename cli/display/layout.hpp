#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

bool is_utf8(std::string_view text);

/// The columns that UTF-8 text takes on a terminal.
size_t columns_of(std::string_view text);

/// The start of `text` that fits in `columns`.
std::string_view first_columns(std::string_view text, size_t columns);

/// A name that fits in `columns`, with a `~` for what is left out. Its end is kept, since names
/// tend to differ there.
std::string shortened(std::string_view text, size_t columns);

/// `text` as lines that fit, broken at blanks where it has any.
std::vector<std::string> wrapped(std::string_view text, size_t columns);

/// Rows as lines of aligned, printable cells. The last column is wrapped to fit `width`, though to
/// no less than 30 columns.
std::string table(std::vector<std::vector<std::string>> rows, size_t width = SIZE_MAX);

/// `1 worker`, `3 workers`.
std::string count_of(int64_t count, std::string_view noun);

/// `2 10 0`; a long list is cut short, and says by how many.
std::string list_of(const std::vector<int>& numbers);

} // namespace troupe
