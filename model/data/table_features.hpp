#pragma once

#include "model/data/csv_rows.hpp"
#include "model/data/feature_column.hpp"
#include "model/data/table_cells.hpp"

namespace troupe {

/// Turns rows into features, in the way that the training table has settled.
class table_features {
public:
  /// `places` says where each of `columns` is in a row.
  table_features(table_cells& cells, feature_columns columns, std::vector<size_t> places);

  /// Appends the features of `row` to `values`.
  void add(const csv_row& row, std::vector<double>& values);

  /// Tells of the cells that were unlike any in the training table.
  std::vector<std::string> remarks() const;

private:
  void add_number(size_t index, const csv_row& row, std::vector<double>& values);
  void add_category(size_t index, const csv_row& row, std::vector<double>& values);

  table_cells& cells_;
  feature_columns columns_;
  std::vector<size_t> places_;
  std::vector<int64_t> novel_; ///< For each column, how many such cells it had.
};

} // namespace troupe
