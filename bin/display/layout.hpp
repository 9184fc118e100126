#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// The columns that UTF-8 text takes, at one for each character.
size_t columns_of(std::string_view text);

/// The start of `text` that fits in `columns`.
std::string_view first_columns(std::string_view text, size_t columns);

/// Rows as lines of aligned, printable cells.
std::string table(std::vector<std::vector<std::string>> rows);

/// `1 worker`, `3 workers`.
std::string count_of(int64_t count, std::string_view noun);

/// `2 10 0`; a long list is cut short, and says by how many.
std::string list_of(const std::vector<int>& numbers);

} // namespace troupe
