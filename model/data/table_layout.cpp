#include "model/data/table_layout.hpp"

#include "model/data/csv_rows.hpp"
#include "model/data/table_cells.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

namespace troupe {
namespace {

constexpr size_t surveyed_rows = 1000;
constexpr size_t fewest_surveyed_rows = 8;
constexpr uint64_t surveyed_bytes = uint64_t{1} << 20;

std::vector<csv_row> first_rows(byte_reader& file, char separator) {
  csv_rows rows(file, separator, /*strict=*/false);
  std::vector<csv_row> found;
  while (found.size() < (file.position() < surveyed_bytes ? surveyed_rows : fewest_surveyed_rows)) {
    const auto* row = rows.next();
    if (row == nullptr)
      break;
    found.push_back(*row);
  }
  return found;
}

/// Also what only looks like one, such as 1,234.5: the error should be about that cell.
bool is_numeric(std::string_view cell) {
  return number_in(cell) || truth_in(cell).has_value() ||
         (cell.find_first_not_of("0123456789+-., ") == cell.npos && !cell.empty() &&
          cell.back() >= '0' && cell.back() <= '9');
}

size_t count_cells(const csv_row& row, const auto& matches) {
  size_t count = 0;
  for (size_t column = 0; column < row.size(); ++column)
    count += matches(row[column]) ? 1 : 0;
  return count;
}

/// The separator that brings out the most numbers, or failing that the most cells.
char find_separator(byte_reader& file) {
  char best = ',';
  std::pair<size_t, size_t> best_score;
  for (const char separator : {'\t', ';', '|', ','}) {
    size_t numbers = 0;
    size_t splits = 0;
    int64_t lead = 0; // Of the rows that it splits over those that it does not.
    for (const auto& row : first_rows(file, separator)) {
      lead += row.written > 1 ? 1 : -1;
      numbers += row.size() > 1 ? count_cells(row, is_numeric) : 0;
      splits += row.size() - 1;
    }
    // In a table of text, the only numbers may be those inside a few cells.
    if (lead < 0)
      numbers = 0;
    // Commas also cut numbers in two, so they count for half.
    const std::pair score(numbers * (separator == ',' ? 1 : 2), numbers == 0 ? splits : 0);
    if (score > best_score)
      std::tie(best, best_score) = std::pair(separator, score);
  }
  return best;
}

/// Tells the header among a table's first rows from titles and from data.
class header_search {
public:
  header_search(std::span<const csv_row> rows, const std::vector<std::string>& known_names)
      : rows_(rows) {
    for (const auto& name : known_names)
      if (!name.empty() && !is_numeric(name))
        known_.insert(folded_text(name));
    // Titles come first, so the later rows show what data looks like.
    const auto later = rows.subspan(rows.size() / 2);
    std::map<size_t, size_t> widths;
    for (const auto& row : later)
      if (++widths[row.size()] >= widths[width_])
        width_ = row.size();
    numeric_.resize(width_);
    for (size_t column = 0; column < width_; ++column)
      numeric_[column] =
          std::ranges::any_of(later, [&](const auto& row) { return is_numeric(row[column]); });
    if (std::ranges::count(numeric_, true) == 0)
      for (const auto& row : rows)
        for (size_t column = 0; column < width_; ++column)
          ++texts_[{column, row[column]}];
  }

  size_t width() const { return width_; }

  /// Null if there is none.
  const csv_row* find() const {
    const csv_row* best = nullptr;
    int best_rank = 0;
    for (const auto& row : rows_) {
      if (const int rank = rank_of(row); rank > best_rank)
        std::tie(best, best_rank) = std::pair(&row, rank);
      if (is_data(row) || (has_recurring_texts(row) && count_known_names(row) == 0 && width_ > 1))
        break;
    }
    return best;
  }

private:
  bool is_data(const csv_row& row) const {
    for (size_t column = 0; column < width_; ++column)
      if (numeric_[column] && !is_numeric(row[column]))
        return false;
    return row.size() >= width_ && count_cells(row, is_numeric) > 0;
  }

  /// Whether `row` is data that has marks such as N/A where the other rows have numbers.
  bool lacks_all_numbers(const csv_row& row) const {
    for (size_t column = 0; column < width_; ++column)
      if (numeric_[column] && !means_missing(row[column]))
        return false;
    return std::ranges::count(numeric_, true) > 0;
  }

  /// In a table of text only the header is one of a kind.
  bool has_recurring_texts(const csv_row& row) const {
    size_t count = 0;
    for (size_t column = 0; column < width_ && !texts_.empty(); ++column)
      count += !row[column].empty() && texts_.at({column, row[column]}) > 1 ? 1 : 0;
    return 2 * count > width_;
  }

  int count_known_names(const csv_row& row) const {
    int count = 0;
    const bool like_data = count_cells(row, is_numeric) > 0;
    for (size_t column = 0; column < row.size(); ++column) {
      if (!known_.contains(folded_text(row[column])))
        continue;
      // Among numbers, a word such as "target" may be a label, and labels recur.
      const auto same = [&](const csv_row& other) { return other[column] == row[column]; };
      if (!like_data || std::ranges::count_if(rows_, same) == 1)
        ++count;
    }
    return count;
  }

  /// How much `row` is like a header; 0 for not at all.
  int rank_of(const csv_row& row) const {
    if (row.size() < width_)
      return 0;
    // Known names count for more than any form.
    return 3 * count_known_names(row) + rank_by_form(row);
  }

  int rank_by_form(const csv_row& row) const {
    if (count_cells(row, is_numeric) > 0 || lacks_all_numbers(row) || has_recurring_texts(row))
      return 0;
    if (width_ == 1 && !numeric_[0] && &row != rows_.data())
      return 0;
    if (width_ == 1 &&
        std::ranges::count_if(rows_, [&](const auto& other) { return other[0] == row[0]; }) > 1)
      return 0;
    const auto filled = count_cells(row, [](auto cell) { return !cell.empty(); });
    return filled == width_ ? 2 : 1;
  }

  std::span<const csv_row> rows_;
  std::set<std::string> known_;
  size_t width_ = 0;
  std::vector<bool> numeric_;
  std::map<std::pair<size_t, std::string_view>, int> texts_; ///< Counted if there is nothing else.
};

/// The last columns may be empty in most rows, whose `usual` size then leaves them out.
size_t width_of(std::span<const csv_row> rows, size_t usual) {
  const auto widest = std::ranges::max(rows, {}, &csv_row::size).size();
  return std::ranges::min(rows, {}, &csv_row::written).written >= widest ? widest : usual;
}

/// 0 also if the column has text, in which a mark may mean anything.
char decimal_mark_of(std::span<const csv_row> rows, size_t column) {
  char mark = 0;
  for (const auto& row : rows)
    if (is_numeric(row[column]) || is_empty_feature(row[column]))
      mark = mark != 0 ? mark : decimal_mark_from(row[column]);
    else
      return 0;
  return mark;
}

bool is_two_valued(std::span<const csv_row> rows, size_t column) {
  constexpr size_t fewest_rows = 6;
  std::set<std::string_view> values;
  for (size_t row = 0; row < rows.size() && values.size() <= 2; ++row)
    if (!rows[row][column].empty())
      values.insert(rows[row][column]);
  return values.size() == 2 && rows.size() >= fewest_rows;
}

/// pandas writes 0, 1, 2 over columns that have no names.
void refuse_numbered_header(const byte_reader& file, std::span<const csv_row> rows) {
  const auto& first = rows.front();
  for (size_t column = 0; column < 3; ++column)
    if (first[column] != std::to_string(column))
      return;
  for (size_t column = 3; column + 1 < first.size(); ++column)
    if (first[column] != std::to_string(column))
      return;
  file.fail(fmt::format("line {}, column 1: a first row of 0, 1, 2 may be names or data; start "
                        "the table with a row of names that are not numbers",
                        first.line));
}

} // namespace

table_layout find_layout(byte_reader& file, const std::vector<std::string>& known_names) {
  table_layout layout{.separator = find_separator(file)};
  const auto rows = first_rows(file, layout.separator);
  if (rows.empty()) {
    csv_rows(file, layout.separator, /*strict=*/true).next(); // It may have a better reason.
    file.fail("the table has no rows");
  }
  const header_search search(rows, known_names);
  const auto* header = search.find();
  if (header == nullptr)
    refuse_numbered_header(file, rows);
  // Only a header can show that what stands above it is not data.
  const auto table = std::span(header != nullptr ? header : rows.data(), rows.data() + rows.size());
  layout.has_header = header != nullptr;
  layout.first_line = table.front().line;
  layout.names.resize(header != nullptr ? header->size() : width_of(rows, search.width()));
  for (size_t column = 0; column < layout.names.size(); ++column) {
    const auto name = header != nullptr ? (*header)[column] : "";
    if (name.size() > max_name_bytes)
      file.fail(fmt::format("line {}, column {}: a name holds {} bytes at most", layout.first_line,
                            column + 1, max_name_bytes));
    layout.names[column] = normal_text(name);
    layout.unused.push_back(header != nullptr && std::ranges::all_of(table, [&](const auto& row) {
                              return row[column].empty();
                            }));
    layout.decimal_marks += decimal_mark_of(table.subspan(header != nullptr ? 1 : 0), column);
    layout.two_valued.push_back(header != nullptr && is_two_valued(table.subspan(1), column));
  }
  return layout;
}

} // namespace troupe
