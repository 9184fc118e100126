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

/// The same for a feature, where a dash or "none" is no value either.
bool is_empty_feature(std::string_view cell);

/// Equal for two cells of one category, and empty for one that has no value.
std::string category_of(std::string_view cell);

/// Whether `folded` is a number, or meant as one: `12 kg`, `$1,200`, `<5`.
bool looks_like_number(std::string_view folded);

/// `cell` as it is, unless it is not UTF-8.
std::string as_utf8(std::string_view cell);

/// Adds the line "`title`: `items`" to `lines`, unless there are none.
void add_remark(std::vector<std::string>& lines, std::string_view title,
                const std::vector<std::string>& items, size_t most_shown = 100);

/// A finite number with a decimal point or comma, and perhaps marks between its thousands.
std::optional<double> number_in(std::string_view cell);

/// The decimal mark of a table that has `cell`, as 2.5 or 1,234,567 show it; else 0.
char decimal_mark_from(std::string_view cell);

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
  /// `names` has one for each column, empty where there is none. If `decimal_mark` is known,
  /// columns without it may have the other one between thousands.
  table_cells(const byte_reader& file, char separator, char decimal_mark,
              std::vector<std::string> names);

  /// Nothing if `cell` is no number.
  std::optional<double> number(std::string_view cell, cell_place place);

  /// The same, with 1 and 0 for true and false, and -5 for an accountant's (5) or 5-.
  std::optional<double> feature(std::string_view cell, cell_place place);

  /// Fails because `cell` is no number, and says how to write one.
  [[noreturn]] void refuse_as_number(std::string_view cell, cell_place place,
                                     std::string_view other_ways = {}) const;

  /// Fails if the mark might as well have stood between thousands.
  void finish() const;

  /// Throws "FILE: line L, column C ("NAME"): `problem`".
  [[noreturn]] void fail(cell_place place, const std::string& problem) const;

private:
  struct column_use {
    bool marked = false;
    bool unmarked = false;
    bool grouped = false;
  };

  const byte_reader& file_;
  char usual_mark_;
  char thousands_mark_; ///< 0 if it is not known.
  std::vector<std::string> names_;
  char mark_ = 0;
  bool proven_ = false; ///< Whether some number can only have a decimal mark.
  std::string first_marked_;
  cell_place first_place_;
  std::vector<column_use> columns_;
};

} // namespace troupe
