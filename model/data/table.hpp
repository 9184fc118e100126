#pragma once

#include "model/data/byte_reader.hpp"
#include "model/data/decoded_file.hpp"
#include "model/data/feature_column.hpp"

#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// What a training table settles for the tables that come after it.
struct table_schema {
  bool has_header = true;
  std::vector<std::string> columns; ///< All of them. One that has no name is "column N".
  feature_columns features;
  std::string label;                ///< Empty if no column holds labels.
  std::vector<std::string> classes; ///< None if the labels stay numbers.
};

enum class label_need { none, optional, required };

/// What to take from a table.
struct table_request {
  bool features = true;
  label_need label = label_need::optional;
  std::string label_column; ///< As `[data]` has it, like the next three.
  std::string skip_columns;
  std::string keep_columns;
  std::vector<std::string> trained_columns;
  std::string id_column; ///< One whose cells are wanted as text.
  label_kind label_type = label_kind::automatic;
  const table_schema* trained = nullptr; ///< Null for the training table itself.
  bool same_columns = true; ///< Whether to refuse a column that `trained` does not have.
};

struct decoded_table {
  std::optional<decoded_file> features; ///< [rows, features] of float64.
  std::optional<decoded_file> labels;   ///< [rows] of float64.
  table_schema schema;
  std::vector<std::string> ids; ///< The name of `id_column`, and then its cells.
};

/// Decodes CSV, in one pass if it is all numbers. Throws `input_error`, which names the line and
/// column of a bad cell.
decoded_table decode_table(byte_reader& file, const table_request& request,
                           const decode_options& options);

} // namespace troupe
