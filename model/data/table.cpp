#include "model/data/table.hpp"

#include "base/text.hpp"
#include "model/data/array_writer.hpp"
#include "model/data/csv_rows.hpp"
#include "model/data/table_columns.hpp"
#include "model/data/table_labels.hpp"

#include <fmt/format.h>

#include <algorithm>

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
        plan_(plan_columns(file, layout_, request)), cells_(file, layout_.separator, layout_.names),
        features_(file, file_format::table, element_type::f64, options), labels_(cells_, request) {
    for (size_t column = 0; column < layout_.unused.size(); ++column)
      if (layout_.unused[column])
        unused_.push_back(column);
  }

  decoded_table decode() {
    csv_rows rows(file_, layout_.separator, /*strict=*/true, layout_.first_line);
    if (layout_.has_header)
      rows.next();
    while (const auto* row = rows.next())
      add(*row);
    if (rows_ == 0)
      file_.fail(
          fmt::format("the table has no rows under its header on line {}", layout_.first_line));
    if (sum_line_ != 0)
      cells_.fail({sum_line_, 0}, "the last row adds the others up, and is no sample; remove it");
    cells_.finish();
    if (!layout_.has_header)
      labels_.refuse_header_as_row();
    flush();

    decoded_table table{.schema = {.has_header = layout_.has_header, .columns = plan_.names}};
    for (const auto column : plan_.features)
      table.schema.features.push_back(plan_.names[column]);
    if (request_.features)
      table.features =
          features_.finish(std::array{rows_, std::ssize(plan_.features)}, table.schema.features);
    if (plan_.label) {
      table.schema.label = plan_.names[*plan_.label];
      table.labels = labels_.finish(file_, options_, table.schema.classes);
    }
    return table;
  }

private:
  void add(const csv_row& row) {
    const auto width = plan_.names.size();
    if (row.size() > width)
      cells_.fail({row.line, width},
                  fmt::format("this row has {} cells, but the table has {} columns; a cell that "
                              "holds the separator needs quotes",
                              row.size(), width));
    for (const auto column : unused_)
      if (!row[column].empty())
        cells_.fail({row.line, column},
                    in_quotes(row[column]) + " is in a column that has no name");
    for (const auto column : plan_.features)
      values_.push_back(feature(row, column));
    if (plan_.label)
      labels_.add(filled(row, *plan_.label), {row.line, *plan_.label});
    ++rows_;
    sum_line_ = plan_.label != 0 && is_sum_caption(row[0]) ? row.line : 0;
    if (values_.size() >= buffered_values)
      flush();
  }

  std::string_view filled(const csv_row& row, size_t column) const {
    if (row[column].empty())
      cells_.fail({row.line, column},
                  "this cell is empty or missing; fill it in, or remove the row");
    return row[column];
  }

  double feature(const csv_row& row, size_t column) {
    const auto cell = filled(row, column);
    if (const auto number = cells_.number(cell, {row.line, column}))
      return *number;
    if (const auto truth = truth_in(cell))
      return *truth ? 1 : 0;
    cells_.fail({row.line, column}, in_quotes(cell) + " is not a number" + advice(cell));
  }

  std::string advice(std::string_view cell) const {
    if (plan_.names.size() == 1 && cell.find(' ') != cell.npos)
      return "; columns are separated by commas, semicolons, tabs or |, not by spaces";
    if (cell.find_first_of("0123456789") < 3 && cell.find_first_of("-/:", 1) == cell.npos)
      return "; write it like -1234.5, with no unit and nothing between thousands";
    if (rows_ > 0 || request_.trained != nullptr || means_missing(cell))
      return "; mend it, or remove the row";
    if (!layout_.has_header)
      return "; if this row is the header, name one of its columns in data.label-column; if this "
             "column is not to be learnt from, give its number in data.label-column or "
             "data.skip-columns";
    return plan_.label
               ? "; remove the row, or to leave this column out, name it in data.skip-columns"
               : "; name this column in data.label-column if it holds the labels, or in "
                 "data.skip-columns";
  }

  void flush() {
    features_.append(
        {reinterpret_cast<const char*>(values_.data()), values_.size() * sizeof(double)});
    values_.clear();
  }

  byte_reader& file_;
  const table_request& request_;
  const decode_options& options_;
  table_layout layout_;
  column_plan plan_;
  table_cells cells_;
  array_writer features_;
  table_labels labels_;
  std::vector<size_t> unused_;
  std::vector<double> values_;
  int64_t rows_ = 0;
  int64_t sum_line_ = 0; ///< That of the latest row, if it is captioned as a sum.
};

} // namespace

decoded_table decode_table(byte_reader& file, const table_request& request,
                           const decode_options& options) {
  return table_decoder(file, request, options).decode();
}

} // namespace troupe
