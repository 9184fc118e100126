#include "model/data/table_survey.hpp"

#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

namespace troupe {
namespace {

constexpr int64_t rows_of_ids = 1000;

} // namespace

table_survey::table_survey(table_cells& cells, const column_plan& plan)
    : cells_(cells), plan_(plan), numbers_(plan.features.size()) {
  for (size_t index = 0; index < plan.features.size(); ++index)
    if (plan.hints[plan.features[index]] > column_hint::kept)
      ids_.try_emplace(index);
}

std::optional<double> table_survey::add(const csv_row& row, size_t index) {
  const cell_place place{row.line, plan_.features[index]};
  const auto cell = row[place.column];
  rows_ += index == 0 ? 1 : 0;
  if (rows_ <= rows_of_ids && ids_.contains(index))
    ids_[index].insert(std::hash<std::string_view>()(cell));
  auto& tally = numbers_[index];
  if (const auto value = cells_.feature(cell, place)) {
    ++tally.count;
    tally.sum += *value;
    tally.least = std::min(tally.least, *value);
    tally.most = std::max(tally.most, *value);
    tally.whole = tally.whole && *value == std::floor(*value);
    return value;
  }
  if (is_empty_feature(cell)) {
    ++tally.empty;
    return std::nullopt;
  }
  auto& text = texts_[index];
  if (text.first.empty())
    text = {.first = std::string(cell.substr(0, max_name_bytes)),
            .place = place,
            .first_key = category_of(cell)};
  if (!text.free)
    count(index, text, category_of(cell));
  return std::nullopt;
}

bool table_survey::is_mixed() const {
  return std::ranges::any_of(texts_, [&](const auto& entry) {
    return !entry.second.free && numbers_[entry.first].count > 0;
  });
}

void table_survey::add_again(const csv_row& row) {
  for (auto& [index, text] : texts_)
    if (const auto cell = row[text.place.column];
        !text.free && cells_.feature(cell, {row.line, text.place.column}))
      count(index, text, category_of(cell));
}

void table_survey::count(size_t index, text_tally& text, std::string key) {
  ++text.cells;
  const auto [entry, fresh] = text.counts.try_emplace(std::move(key));
  ++entry->second;
  if (!fresh)
    return;
  text.words += looks_like_number(entry->first) ? 0 : 1;
  if (++categories_ > max_table_categories)
    cells_.fail(text.place, fmt::format("the table has more than {} categories in all; name some "
                                        "columns of text in data.skip-columns",
                                        max_table_categories));
  if (text.counts.size() > max_categories)
    settle(index, text);
}

/// Returns if the column is categories or free text, and notes which.
void table_survey::settle(size_t index, text_tally& text) {
  constexpr size_t few = 20;
  constexpr int64_t rows_a_code = 5;
  constexpr int64_t fewest_rows = 10;
  const auto distinct = text.counts.size();
  const bool kept = plan_.hints[text.place.column] == column_hint::kept;
  // Such as 0, 1, 2 and 3+. A slip does not recur.
  const bool codes = distinct <= few && text.cells >= rows_a_code * std::ssize(text.counts) &&
                     text.counts.at(text.first_key) > 1;
  const bool id = is_id(index);
  if (!kept && !id && !codes && text.words <= few && 2 * text.words <= distinct)
    cells_.refuse_as_number(text.first, text.place,
                            "; or name the column in data.skip-columns, or if it holds categories "
                            "in data.keep-columns");
  // A large table's first rows hardly repeat a category either, if it has some thousands.
  const bool too_many = distinct > max_categories;
  const double most_distinct = (too_many ? 0.98 : 0.5) * static_cast<double>(text.cells);
  text.free =
      id || (!kept && text.cells >= fewest_rows && static_cast<double>(distinct) > most_distinct);
  if (text.free)
    categories_ -= std::exchange(text.counts, {}).size();
  else if (too_many)
    cells_.fail(text.place, fmt::format("this column has more than {} categories; merge the rare "
                                        "ones, or name it in data.skip-columns",
                                        max_categories));
}

bool table_survey::is_id(size_t index) const {
  constexpr int64_t fewest_rows = 20;
  const auto& tally = numbers_[index];
  if (!ids_.contains(index) || !tally.whole ||
      10 * std::ssize(ids_.at(index)) <= 9 * std::min(rows_, rows_of_ids))
    return false;
  // The rows may have been shuffled, and some of them held out.
  const bool counts = tally.count == rows_ && rows_ >= fewest_rows && numbers_.size() > 1 &&
                      tally.most - tally.least < 2 * static_cast<double>(rows_);
  return counts || plan_.hints[plan_.features[index]] == column_hint::id;
}

survey_result table_survey::finish() {
  survey_result result;
  std::vector<std::string> numbers;
  std::vector<std::string> filled;
  std::vector<std::string> categories;
  std::vector<std::string> left_out;
  if (plan_.unnamed)
    left_out.push_back(plan_.names[*plan_.unnamed] + " (no name)");
  for (size_t index = 0; index < numbers_.size(); ++index) {
    const auto& tally = numbers_[index];
    auto* text = texts_.contains(index) ? &texts_[index] : nullptr;
    if (text != nullptr && !text->free)
      settle(index, *text);
    feature_column column{.name = plan_.names[plan_.features[index]]};
    const auto name = in_quotes(column.name);
    if (const bool id = is_id(index);
        id || tally.empty == rows_ || (text != nullptr && text->free)) {
      left_out.push_back(name + (id ? " (an id)" : text != nullptr ? " (free text)" : " (empty)"));
      continue;
    }
    if (text != nullptr) {
      if (tally.empty > 0)
        column.categories.emplace_back();
      for (const auto& [key, count] : text->counts)
        column.categories.push_back(key);
      categories.push_back(fmt::format("{} ({})", name, column.categories.size()));
    } else {
      constexpr auto largest = std::numeric_limits<double>::max();
      column.fill = std::clamp(tally.sum, -largest, largest) / static_cast<double>(tally.count);
      column.marks_empty = tally.empty > 0;
      if (column.marks_empty)
        filled.push_back(fmt::format("{} ({:.4g} in {})", name, *column.fill, tally.empty));
      else
        numbers.push_back(name);
    }
    result.columns.push_back(std::move(column));
    result.places.push_back(plan_.features[index]);
  }
  add_remark(result.remarks, "numbers", numbers, /*most_shown=*/12);
  add_remark(result.remarks, "numbers, with the mean in empty cells", filled);
  add_remark(result.remarks, "categories", categories);
  add_remark(result.remarks, "left out", left_out);
  return result;
}

} // namespace troupe
