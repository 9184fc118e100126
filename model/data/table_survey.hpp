#pragma once

#include "model/data/csv_rows.hpp"
#include "model/data/table_columns.hpp"

#include <cmath>
#include <map>
#include <set>

namespace troupe {

inline constexpr size_t max_categories = 1000;          ///< Of a column.
inline constexpr size_t max_table_categories = 100'000; ///< Of all columns together.

/// How a training table's columns are to be taken.
struct survey_result {
  feature_columns columns;
  std::vector<size_t> places;       ///< Where each is in a row.
  std::vector<std::string> remarks; ///< The same in words.
};

/// Finds out from all cells of a training table which columns are numbers, categories or neither.
class table_survey {
public:
  table_survey(table_cells& cells, const column_plan& plan);

  /// Notes the cell of the plan's feature `index`, and returns it if it is a number.
  std::optional<double> add(const csv_row& row, size_t index);

  /// Whether a column has both numbers and text. If so, every row must go to `add_again`.
  bool is_mixed() const;
  void add_again(const csv_row& row);

  /// Throws `input_error` for a column that looks like numbers with slips.
  survey_result finish();

private:
  struct number_tally {
    int64_t count = 0;
    int64_t empty = 0;
    double sum = 0;
    double least = HUGE_VAL;
    double most = -HUGE_VAL;
    bool whole = true;
  };

  struct text_tally {
    std::string first;
    cell_place place; ///< Of `first`.
    std::string first_key;
    std::map<std::string, int64_t> counts; ///< By category.
    int64_t cells = 0;                     ///< Their sum.
    size_t words = 0;                      ///< Categories that look nothing like a number.
    bool free = false;                     ///< Whether it hardly recurs. Then counting stops.
  };

  void count(size_t index, text_tally& text, std::string key);
  void settle(size_t index, text_tally& text);
  bool is_id(size_t index) const;

  table_cells& cells_;
  const column_plan& plan_;
  std::vector<number_tally> numbers_;
  std::map<size_t, text_tally> texts_;
  std::map<size_t, std::set<size_t>> ids_; ///< Hashes of the first cells under such a name.
  int64_t rows_ = 0;
  size_t categories_ = 0;
};

} // namespace troupe
