#pragma once

#include "model/data/byte_reader.hpp"

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

/// How a table lies in its file.
struct table_layout {
  char separator = ',';
  int64_t first_line = 1; ///< Of the header, or without one of the data.
  bool has_header = false;
  std::vector<std::string> names; ///< One for each column, empty where there is none.
  std::vector<bool> unused;       ///< Columns that start with no name and no values.
  std::vector<bool> two_valued;   ///< Columns that start like answers to a question of yes or no.
  std::string decimal_marks;      ///< For each column the one that its first numbers show, or 0.
};

/// Works that out from the first rows. A row that has one of `known_names` is the header.
table_layout find_layout(byte_reader& file, const std::vector<std::string>& known_names);

} // namespace troupe
