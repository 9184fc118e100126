#include "model/data/table_features.hpp"

#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe {

table_features::table_features(table_cells& cells, feature_columns columns,
                               std::vector<size_t> places)
    : cells_(cells), columns_(std::move(columns)), places_(std::move(places)),
      novel_(columns_.size()) {}

void table_features::add(const csv_row& row, std::vector<double>& values) {
  for (size_t index = 0; index < columns_.size(); ++index)
    if (columns_[index].categories.empty())
      add_number(index, row, values);
    else
      add_category(index, row, values);
}

void table_features::add_number(size_t index, const csv_row& row, std::vector<double>& values) {
  const auto& column = columns_[index];
  const cell_place place{row.line, places_[index]};
  const auto cell = row[place.column];
  const auto value = cells_.feature(cell, place);
  if (!value && cell.empty() && !column.fill)
    cells_.fail(place, "this cell is empty, and the model has no value for it; fill it in");
  if (!value && !(column.fill && is_empty_feature(cell)))
    cells_.refuse_as_number(cell, place);
  values.push_back(value.value_or(column.fill.value_or(0)));
  if (column.marks_empty)
    values.push_back(value ? 0 : 1);
  else if (!value)
    ++novel_[index];
}

void table_features::add_category(size_t index, const csv_row& row, std::vector<double>& values) {
  const auto& keys = columns_[index].categories;
  const auto key = category_of(row[places_[index]]);
  const auto found = std::ranges::lower_bound(keys, key);
  values.resize(values.size() + keys.size());
  if (found != keys.end() && *found == key)
    *(values.end() - (keys.end() - found)) = 1;
  else
    ++novel_[index];
}

std::vector<std::string> table_features::remarks() const {
  std::vector<std::string> filled;
  std::vector<std::string> unknown;
  for (size_t index = 0; index < columns_.size(); ++index)
    if (novel_[index] > 0)
      (columns_[index].categories.empty() ? filled : unknown)
          .push_back(fmt::format("{} in {}", novel_[index], in_quotes(columns_[index].name)));
  std::vector<std::string> lines;
  add_remark(lines, "empty cells, taken as the training table's mean", filled);
  add_remark(lines, "cells in none of the training table's categories", unknown);
  return lines;
}

} // namespace troupe
