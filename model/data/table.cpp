#include "model/data/table.hpp"

#include "base/text.hpp"
#include "model/data/array_writer.hpp"
#include "model/data/csv_rows.hpp"
#include "model/data/table_columns.hpp"
#include "model/data/table_features.hpp"
#include "model/data/table_labels.hpp"
#include "model/data/table_survey.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

namespace troupe {
namespace {

constexpr size_t buffered_values = size_t{32} << 10;

bool is_sum_caption(std::string_view cell) {
  constexpr auto captions = std::to_array<std::string_view>({"total", "totals", "grand total"});
  return !cell.empty() && cell.front() > '9' &&
         std::ranges::count(captions, canonical_name(cell)) > 0;
}

class table_decoder {
public:
  table_decoder(byte_reader& file, const table_request& request, const decode_options& options)
      : file_(file), request_(request), options_(options),
        layout_(find_layout(file, expected_names(request))),
        plan_(plan_columns(file, layout_, request)),
        cells_(file, layout_.separator, decimal_mark(), layout_.names), labels_(cells_, request) {
    for (size_t column = 0; column < layout_.unused.size(); ++column)
      if (layout_.unused[column])
        unused_.push_back(column);
  }

  decoded_table decode() {
    table_.schema = {.has_header = layout_.has_header, .columns = plan_.names};
    if (!request_.features)
      check_rows([](const csv_row&) {});
    else if (request_.trained != nullptr)
      follow_training_table();
    else
      survey_training_table();
    if (plan_.label) {
      table_.schema.label = plan_.names[*plan_.label];
      table_.labels = labels_.finish(file_, options_, table_.schema.label, table_.schema.classes);
    }
    return std::move(table_);
  }

private:
  using row_action = std::function<void(const csv_row&)>;

  /// That of the columns that are read; 0 unless they show just one.
  char decimal_mark() const {
    std::set<char> marks;
    for (const auto column : plan_.features)
      marks.insert(layout_.decimal_marks[column]);
    if (plan_.label)
      marks.insert(layout_.decimal_marks[*plan_.label]);
    marks.erase('\0');
    return marks.size() == 1 ? *marks.begin() : '\0';
  }

  void follow_training_table() {
    auto& columns = table_.schema.features = request_.trained->features;
    if (columns.empty())
      for (const auto column : plan_.features)
        columns.push_back({.name = plan_.names[column]});
    table_features features(cells_, columns, plan_.features);
    start_features();
    check_rows([&](const csv_row& row) { features.add(row, values_); });
    finish_features(features.remarks());
  }

  /// Numbers are written as they come, in the hope that the table has nothing else.
  void survey_training_table() {
    table_survey survey(cells_, plan_);
    bool plain = true;
    start_features();
    check_rows([&](const csv_row& row) {
      for (size_t index = 0; index < plan_.features.size(); ++index) {
        const auto value = survey.add(row, index);
        plain = plain && value;
        if (plain)
          values_.push_back(*value);
      }
    });
    if (survey.is_mixed())
      read_rows([&](const csv_row& row) { survey.add_again(row); });
    const auto found = survey.finish();
    if (found.columns.empty())
      file_.fail("the table has no column to learn from but those " + found.remarks.back() +
                 "; to use one, name it in data.keep-columns");
    table_.schema.features = found.columns;
    if (!plain || found.places != plan_.features) {
      const auto width = names_of_features(found.columns).size();
      if (std::cmp_greater(rows_, max_converted_bytes / sizeof(double) / width))
        file_.fail(fmt::format("{} rows of {} features, one for each category, are over the limit "
                               "of {} GiB; name some columns in data.skip-columns",
                               rows_, width, max_converted_bytes >> 30));
      table_features features(cells_, found.columns, found.places);
      start_features();
      read_rows([&](const csv_row& row) { features.add(row, values_); });
    }
    finish_features(found.remarks);
  }

  void read_rows(const row_action& take) {
    csv_rows rows(file_, layout_.separator, /*strict=*/true, layout_.first_line);
    if (layout_.has_header)
      rows.next();
    while (const auto* row = rows.next()) {
      take(*row);
      if (values_.size() >= buffered_values)
        flush();
    }
  }

  /// The first pass, which also takes the labels and the ids.
  void check_rows(const row_action& take) {
    if (plan_.id)
      table_.ids.push_back(plan_.names[*plan_.id]);
    int64_t sum_line = 0; // That of the latest row, if it is captioned as a sum.
    read_rows([&](const csv_row& row) {
      check_form(row);
      take(row);
      if (plan_.label && row[*plan_.label].empty())
        cells_.fail({row.line, *plan_.label},
                    "this label is empty or missing; fill it in, or remove the row");
      if (plan_.label)
        labels_.add(row[*plan_.label], {row.line, *plan_.label});
      if (plan_.id)
        table_.ids.push_back(as_utf8(row[*plan_.id]));
      ++rows_;
      sum_line = plan_.label != 0 && is_sum_caption(row[0]) ? row.line : 0;
    });
    if (rows_ == 0)
      file_.fail(
          fmt::format("the table has no rows under its header on line {}", layout_.first_line));
    if (sum_line != 0)
      cells_.fail({sum_line, 0}, "the last row adds the others up, and is no sample; remove it");
    cells_.finish();
    if (!layout_.has_header)
      labels_.refuse_header_as_row();
  }

  void check_form(const csv_row& row) const {
    const auto width = plan_.names.size();
    if (row.size() > width)
      cells_.fail({row.line, width},
                  fmt::format("this row has {} cells, but the table has {} columns; a cell that "
                              "holds the separator needs quotes",
                              row.size(), width));
    // Any of its cells may be the one that was lost.
    if (row.written < width &&
        std::ranges::any_of(plan_.features, [&](size_t column) { return column >= row.written; }))
      cells_.fail(
          {row.line, row.written},
          fmt::format("this row has only {} of {} cells; an empty cell needs its separator too",
                      row.written, width));
    for (const auto column : unused_)
      if (!row[column].empty())
        cells_.fail({row.line, column},
                    in_quotes(row[column]) + " is in a column that has no name");
    size_t same = 0;
    while (same < width && row[same] == layout_.names[same])
      ++same;
    if (same == width && width > 1)
      cells_.fail({row.line, 0}, "this row repeats the header; remove it");
  }

  void start_features() {
    values_.clear();
    features_ =
        std::make_unique<array_writer>(file_, file_format::table, element_type::f64, options_);
  }

  void flush() {
    features_->append(
        {reinterpret_cast<const char*>(values_.data()), values_.size() * sizeof(double)});
    values_.clear();
  }

  void finish_features(std::vector<std::string> remarks) {
    flush();
    const auto& columns = table_.schema.features;
    remarks.insert(remarks.begin(), columns_as_json(columns));
    table_.features =
        features_->finish(std::array{rows_, std::ssize(names_of_features(columns))}, remarks);
  }

  byte_reader& file_;
  const table_request& request_;
  const decode_options& options_;
  table_layout layout_;
  column_plan plan_;
  table_cells cells_;
  table_labels labels_;
  std::unique_ptr<array_writer> features_;
  decoded_table table_;
  std::vector<size_t> unused_;
  std::vector<double> values_;
  int64_t rows_ = 0;
};

} // namespace

decoded_table decode_table(byte_reader& file, const table_request& request,
                           const decode_options& options) {
  return table_decoder(file, request, options).decode();
}

} // namespace troupe
