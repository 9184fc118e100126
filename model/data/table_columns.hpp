#pragma once

#include "model/data/table.hpp"
#include "model/data/table_cells.hpp"
#include "model/data/table_layout.hpp"

#include <optional>

namespace troupe {

/// What each column of a table is for.
struct column_plan {
  std::vector<std::string> names; ///< Of all columns. One that has none is "column N".
  std::vector<size_t> features;   ///< In the order in which the model takes them.
  std::optional<size_t> label;
};

/// Names that `request` expects in a header.
std::vector<std::string> expected_names(const table_request& request);

/// Throws `input_error` if the table does not have what `request` asks for.
column_plan plan_columns(const byte_reader& file, const table_layout& layout,
                         const table_request& request);

} // namespace troupe
