#pragma once

#include "model/data/table.hpp"
#include "model/data/table_cells.hpp"

#include <map>
#include <unordered_map>

namespace troupe {

/// Collects a table's labels. Only when all are known can they be told to be classes, and numbered.
class table_labels {
public:
  table_labels(table_cells& cells, const table_request& request);

  void add(std::string_view cell, cell_place place);

  /// For a table that seems to have no header: fails if the first label alone never recurs.
  void refuse_header_as_row() const;

  /// Returns the decoded labels of the column `name`, and sets `class_names` unless they stay
  /// numbers.
  decoded_file finish(const byte_reader& file, decode_options options, const std::string& name,
                      std::vector<std::string>& class_names);

private:
  struct sighting {
    std::string text;
    cell_place place;
  };

  int64_t class_of(std::string_view cell, cell_place place);
  void check_new_name(const std::string& name, cell_place place);
  void refuse_mixture() const;
  void refuse_one_class_a_row() const;
  std::vector<std::string> number_the_texts();
  std::vector<std::string> number_the_numbers();

  table_cells& cells_;
  label_kind kind_;
  bool fixed_ = false; ///< Whether the training labels have settled the classes.
  /// For each row its number, or the place of its text in `texts_`.
  std::vector<double> values_;
  std::vector<bool> is_text_;
  std::vector<sighting> texts_;
  sighting first_number_;
  std::unordered_map<std::string, int64_t> by_spelling_;
  std::map<std::string, int64_t> by_name_;
  std::map<std::string, int64_t> by_folded_name_;
};

} // namespace troupe
