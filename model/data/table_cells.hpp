#pragma once

#include "model/data/byte_reader.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Of a column's name, and of a label.
inline constexpr size_t max_name_bytes = 1000;

/// A name or a label as composed UTF-8 on one line. One that is not UTF-8 is Windows-1252.
std::string normal_text(std::string_view cell);

/// Equal for texts that differ only in letter case, or in the form of their characters.
std::string folded_text(std::string_view cell);

/// Whether `cell` is what programs write where they have no value.
bool means_missing(std::string_view cell);

/// A finite number with a decimal point or comma, and perhaps marks between its thousands.
std::optional<double> number_in(std::string_view cell);

/// `true` or `false`, in any letter case.
std::optional<bool> truth_in(std::string_view cell);

struct cell_place {
  int64_t line = 0;
  size_t column = 0; ///< Counting from 0.
};

/// Reads the numbers of one table, which must all have the same decimal mark, and names its cells
/// in errors.
class table_cells {
public:
  /// `names` has one for each column, empty where there is none.
  table_cells(const byte_reader& file, char separator, std::vector<std::string> names);

  /// Nothing if `cell` is no number.
  std::optional<double> number(std::string_view cell, cell_place place);

  /// Fails if the mark might as well have stood between thousands.
  void finish() const;

  /// Throws "FILE: line L, column C ("NAME"): `problem`".
  [[noreturn]] void fail(cell_place place, const std::string& problem) const;

private:
  struct column_use {
    bool marked = false;
    bool unmarked = false;
  };

  const byte_reader& file_;
  char usual_mark_;
  std::vector<std::string> names_;
  char mark_ = 0;
  bool proven_ = false; ///< Whether some number can only have a decimal mark.
  std::string first_marked_;
  cell_place first_place_;
  std::vector<column_use> columns_;
};

} // namespace troupe
