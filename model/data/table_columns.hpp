#pragma once

#include "model/data/table.hpp"
#include "model/data/table_cells.hpp"
#include "model/data/table_layout.hpp"

#include <optional>

namespace troupe {

/// What the job, or a column's name, says of it before its cells are known.
enum class column_hint {
  none,
  kept,    ///< It is to be learnt from.
  counter, ///< It is an id if it counts the rows.
  id,      ///< It is one if its cells do not recur.
};

/// What each column of a table is for.
struct column_plan {
  std::vector<std::string> names; ///< Of all columns. One that has none is "column N".
  std::vector<size_t> features;   ///< In the order in which the model takes them.
  std::vector<column_hint> hints; ///< Of all columns, in a training table.
  std::optional<size_t> label;
  std::optional<size_t> id;      ///< The one that `table_request::id_column` names.
  std::optional<size_t> unnamed; ///< The rows' names, as pandas and R write them: left out.
};

/// Names that `request` expects in a header.
std::vector<std::string> expected_names(const table_request& request);

/// Throws `input_error` if the table does not have what `request` asks for.
column_plan plan_columns(const byte_reader& file, const table_layout& layout,
                         const table_request& request);

} // namespace troupe
