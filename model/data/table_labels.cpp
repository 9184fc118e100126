#include "model/data/table_labels.hpp"

#include "base/memory.hpp"
#include "base/text.hpp"
#include "model/data/array_writer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace troupe {
namespace {

constexpr const char* if_meant = "; if that is meant, set data.label-type = classes";

/// Such as 12% or $1,200. A range such as 10-19 is a class.
bool is_dressed_number(const std::string& folded) {
  return folded.find_first_of("0123456789") != folded.npos &&
         folded.find_first_not_of("0123456789.,' %()$£¥€", folded.starts_with('-') ? 1 : 0) ==
             folded.npos;
}

std::string name_of_number(double label) {
  return fmt::format("{}", label);
}

/// Such as 02139 or 1.10, which as a number would lose a digit.
bool is_spelt_as_code(std::string_view cell) {
  const auto mark = cell.find_first_of(".,");
  const bool leading_zero = cell.starts_with('0') && std::min(mark, cell.size()) > 1;
  return leading_zero ||
         (mark != cell.npos && cell.ends_with('0') && cell.find_last_not_of('0') > mark);
}

} // namespace

table_labels::table_labels(table_cells& cells, const table_request& request)
    : cells_(cells), kind_(request.label_type) {
  if (request.trained == nullptr)
    return;
  fixed_ = true;
  for (const auto& name : request.trained->classes) {
    by_name_.emplace(name, std::ssize(texts_));
    texts_.push_back({name});
  }
  if (texts_.empty())
    kind_ = label_kind::numbers;
}

void table_labels::add(std::string_view cell, cell_place place) {
  // The agent does this, and all its node's workers would die with it. Growing takes twice as much.
  constexpr size_t few_rows = size_t{1} << 20U;
  if (values_.size() >= few_rows && values_.size() == values_.capacity() &&
      std::cmp_greater(4 * sizeof(double) * values_.size(), available_memory()))
    cells_.fail(place, "this node lacks the memory for the labels of so many rows; store the table "
                       "as .npy files, which are not read into memory");
  const bool code = is_spelt_as_code(cell) &&
                    (fixed_ ? by_name_.contains(std::string(cell)) : kind_ == label_kind::classes);
  const auto number = code ? std::nullopt : cells_.number(cell, place);
  if (!number && kind_ == label_kind::numbers)
    cells_.fail(place, in_quotes(cell) + " is not a number, as the labels of this job are");
  const bool named = fixed_ && !texts_.empty();
  if (number && !named && first_number_.text.empty())
    first_number_ = {std::string(cell), place};
  if (!number)
    values_.push_back(static_cast<double>(class_of(cell, place)));
  else
    values_.push_back(named ? static_cast<double>(class_of(name_of_number(*number), place))
                            : *number);
  is_text_.push_back(!number);
}

int64_t table_labels::class_of(std::string_view cell, cell_place place) {
  const auto [spelling, fresh] = by_spelling_.try_emplace(std::string(cell));
  if (!fresh)
    return spelling->second;
  if (cell.size() > max_name_bytes)
    cells_.fail(place, fmt::format("a label holds {} bytes at most", max_name_bytes));
  const auto name = normal_text(cell);
  if (!by_name_.contains(name)) {
    check_new_name(name, place);
    by_name_.emplace(name, std::ssize(texts_));
    texts_.push_back({name, place});
  }
  return spelling->second = by_name_.at(name);
}

void table_labels::check_new_name(const std::string& name, cell_place place) {
  if (fixed_) {
    std::vector<std::string> known(texts_.size());
    std::ranges::transform(texts_, known.begin(), &sighting::text);
    cells_.fail(place,
                "the training data has no label " + in_quotes(name) + did_you_mean(name, known));
  }
  if (std::ssize(texts_) == max_classes)
    cells_.fail(place, fmt::format("there are more than {} different labels", max_classes));
  if (kind_ == label_kind::classes)
    return;
  auto folded = folded_text(name);
  if (is_dressed_number(folded))
    cells_.fail(place,
                in_quotes(name) + " would be a class, since a number has no unit" + if_meant);
  if (means_missing(name))
    cells_.fail(place,
                in_quotes(name) + " looks like a missing label, but would be a class" + if_meant);
  folded.erase(folded.find_last_not_of(".,;: ") + 1);
  if (const auto [other, fresh] = by_folded_name_.emplace(folded, texts_.size()); !fresh) {
    const auto& first = texts_[static_cast<size_t>(other->second)];
    cells_.fail(place,
                fmt::format("{} would be another class than {} on line {}{}", in_quotes(name),
                            in_quotes(first.text), first.place.line, if_meant));
  }
}

void table_labels::refuse_header_as_row() const {
  if (fixed_ || kind_ == label_kind::classes || texts_.size() < 3 || !first_number_.text.empty())
    return;
  std::vector<int64_t> counts(texts_.size());
  for (const auto value : values_)
    ++counts[static_cast<size_t>(value)];
  if (counts.front() == 1 && std::ranges::count(counts, 1) == 1)
    cells_.fail(texts_.front().place,
                fmt::format("no other row has the label {}; if this row is the header, put that "
                            "name in data.label-column, and if not set data.label-type = classes",
                            in_quotes(texts_.front().text)));
}

void table_labels::refuse_mixture() const {
  if (2 * std::ranges::count(is_text_, true) <= std::ssize(is_text_))
    cells_.fail(texts_.front().place,
                in_quotes(texts_.front().text) + " is not a number, unlike most labels" + if_meant);
  cells_.fail(first_number_.place,
              in_quotes(first_number_.text) + " is a number, unlike most labels" + if_meant);
}

void table_labels::refuse_one_class_a_row() const {
  constexpr size_t fewest_rows = 10;
  if (values_.size() >= fewest_rows && 4 * texts_.size() > 3 * values_.size())
    cells_.fail(texts_.front().place,
                fmt::format("{} is not a number, and {} rows would have {} classes{}",
                            in_quotes(texts_.front().text), values_.size(), texts_.size(),
                            if_meant));
}

// In alphabetical order, so that the order of the rows does not matter.
std::vector<std::string> table_labels::number_the_texts() {
  for (size_t row = 0; row < values_.size(); ++row)
    if (!is_text_[row])
      values_[row] =
          static_cast<double>(class_of(name_of_number(values_[row]), first_number_.place));
  std::map<std::pair<std::string, std::string>, int64_t> sorted;
  for (const auto& [name, index] : by_name_)
    sorted[{folded_text(name), name}] = index;
  std::vector<std::string> names;
  std::vector<double> numbers(texts_.size());
  for (const auto& [key, index] : sorted) {
    numbers[static_cast<size_t>(index)] = static_cast<double>(names.size());
    names.push_back(key.second);
  }
  for (auto& value : values_)
    value = numbers[static_cast<size_t>(value)];
  return names;
}

// Codes such as -1 and 1, or 10, 20 and 30, are classes too, though not their numbers.
std::vector<std::string> table_labels::number_the_numbers() {
  constexpr size_t most_codes = 20;
  constexpr size_t rows_a_code = 5;
  const bool forced = kind_ == label_kind::classes;
  std::set<double> distinct;
  for (const auto value : values_) {
    if (!forced && value != std::floor(value))
      return {};
    distinct.insert(value);
    if (std::ssize(distinct) > max_classes && forced)
      cells_.fail(first_number_.place,
                  fmt::format("this column has more than {} different labels", max_classes));
    if (distinct.size() > most_codes && !forced)
      return {};
  }
  const label_summary summary{
      .least = *distinct.begin(),
      .most = *distinct.rbegin(),
      .distinct = std::ssize(distinct),
      .whole = std::ranges::all_of(distinct, [](double code) { return code == std::floor(code); })};
  if (looks_numbered(summary, std::ssize(values_)) ||
      (!forced && values_.size() < rows_a_code * distinct.size()))
    return {};
  const std::vector<double> codes(distinct.begin(), distinct.end());
  for (auto& value : values_)
    value = static_cast<double>(std::ranges::lower_bound(codes, value) - codes.begin());
  std::vector<std::string> names(codes.size());
  std::ranges::transform(codes, names.begin(), name_of_number);
  return names;
}

decoded_file table_labels::finish(const byte_reader& file, decode_options options,
                                  const std::string& name, std::vector<std::string>& class_names) {
  if (!texts_.empty() && !first_number_.text.empty() && kind_ != label_kind::classes)
    refuse_mixture();
  if (!fixed_ && kind_ == label_kind::automatic)
    refuse_one_class_a_row();
  if (!fixed_ && kind_ != label_kind::numbers)
    class_names = texts_.empty() ? number_the_numbers() : number_the_texts();
  options.labels = true;
  array_writer array(file, file_format::table, element_type::f64, options);
  array.append({reinterpret_cast<const char*>(values_.data()), values_.size() * sizeof(double)});
  auto names = class_names;
  names.insert(names.begin(), name);
  return array.finish(std::array{std::ssize(values_)}, names);
}

} // namespace troupe
