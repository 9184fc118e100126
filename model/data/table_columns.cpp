#include "model/data/table_columns.hpp"

#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

namespace troupe {
namespace {

constexpr auto usual_label_names = std::to_array({"label", "target", "class", "y"});

std::string numbered_name(size_t column) {
  return fmt::format("column {}", column + 1);
}

std::vector<std::string> split_list(std::string_view list) {
  std::vector<std::string> items;
  for (const auto part : std::views::split(list, ',')) {
    const std::string_view item(part.begin(), part.end());
    if (const auto first = item.find_first_not_of(' '); first != item.npos)
      items.emplace_back(item.substr(first, item.find_last_not_of(' ') + 1 - first));
  }
  return items;
}

column_hint hint_from(std::string_view name) {
  constexpr auto ids = std::to_array<std::string_view>({"id", "uuid", "guid"});
  constexpr auto counters = std::to_array<std::string_view>(
      {"index", "idx", "row", "rownames", "no", "nr", "num", "number", "key", "unnamed"});
  std::vector<std::string> words(1);
  for (size_t at = 0; at < name.size(); ++at) {
    const bool capital = name[at] >= 'A' && name[at] <= 'Z';
    const bool letter = capital || (name[at] >= 'a' && name[at] <= 'z');
    const bool hump = capital && at > 0 && name[at - 1] >= 'a' && name[at - 1] <= 'z';
    if ((!letter || hump) && !words.back().empty())
      words.emplace_back();
    if (letter)
      words.back() += name[at];
  }
  if (words.size() > 1 && words.back().empty())
    words.pop_back();
  const auto last = folded_text(words.back());
  if (std::ranges::count(ids, last) + std::ranges::count(ids, folded_text(words.front())) > 0)
    return column_hint::id;
  return last.ends_with("id") || std::ranges::count(counters, last) > 0 ? column_hint::counter
                                                                        : column_hint::none;
}

class column_planner {
public:
  column_planner(const byte_reader& file, const table_layout& layout, const table_request& request)
      : file_(file), layout_(layout), request_(request), taken_(layout.unused) {
    plan_.names = layout.names;
    name_by_position();
    for (size_t column = 0; column < plan_.names.size(); ++column)
      by_name_.emplace(folded_text(plan_.names[column]), column);
  }

  column_plan plan() {
    if (!request_.id_column.empty())
      plan_.id = find_given("--id-column", request_.id_column);
    if (request_.features && (trained() == nullptr || trained()->features.empty()))
      note_wishes();
    if (request_.label != label_need::none)
      take_label();
    if (!request_.features)
      return plan_;
    if (trained() != nullptr && !trained()->features.empty())
      take_trained_features();
    else
      take_other_columns();
    return plan_;
  }

private:
  const table_schema* trained() const { return request_.trained; }

  /// If this table or the training one has no header, equal widths mean equal columns.
  void name_by_position() {
    auto& names = plan_.names;
    if (trained() != nullptr && trained()->columns.size() == names.size() &&
        !(layout_.has_header && trained()->has_header))
      names = trained()->columns;
    for (size_t column = 0; column < names.size(); ++column)
      if (names[column].empty())
        names[column] = numbered_name(column);
  }

  /// An exact match wins over one in another letter case.
  std::optional<size_t> find_name(const std::string& name) const {
    const auto [first, last] = by_name_.equal_range(folded_text(name));
    if (first == last)
      return std::nullopt;
    if (std::next(first) == last)
      return first->second;
    const auto exact = [&, wanted = normal_text(name)](const auto& entry) {
      return plan_.names[entry.second] == wanted;
    };
    if (std::count_if(first, last, exact) != 1)
      fail(std::next(first)->second, fmt::format("column {} is called {} too; rename one of them",
                                                 first->second + 1, in_quotes(name)));
    return std::find_if(first, last, exact)->second;
  }

  /// The column that the value of `key` stands for.
  size_t find_given(const char* key, const std::string& given) const {
    if (const auto named = find_name(given))
      return *named;
    const auto count = std::ssize(plan_.names);
    int64_t number = 0;
    const auto* end = given.data() + given.size();
    if (std::from_chars(given.data(), end, number).ptr != end)
      refuse_missing(given, std::string("that ") + key + " names");
    if (number == 0 || number > count || number < -count)
      file_.fail(fmt::format("{} is {}, but the columns count from 1 to {}, or from -1 backwards",
                             key, given, count));
    return static_cast<size_t>(number > 0 ? number - 1 : count + number);
  }

  void note_wishes() {
    for (const auto& given : split_list(request_.skip_columns))
      taken_[find_given("data.skip-columns", given)] = true;
    if (plan_.id)
      taken_[*plan_.id] = true;
    if (trained() != nullptr)
      return;
    plan_.hints.resize(taken_.size());
    std::ranges::transform(layout_.names, plan_.hints.begin(), hint_from);
    // No name, "#", or one in another script.
    if (std::ranges::none_of(folded_text(layout_.names[0]),
                             [](char c) { return c >= 'a' && c <= 'z'; }))
      plan_.hints[0] = column_hint::counter;
    for (const auto& given : split_list(request_.keep_columns)) {
      const auto column = find_given("data.keep-columns", given);
      if (taken_[column])
        fail(column, "this column is in both data.skip-columns and data.keep-columns");
      plan_.hints[column] = column_hint::kept;
    }
    for (const auto& name : request_.trained_columns)
      if (const auto column = find_name(name))
        plan_.hints[*column] = column_hint::kept;
  }

  void take_label() {
    if (trained() != nullptr && !trained()->label.empty()) {
      plan_.label = find_name(trained()->label);
      if (!plan_.label && (request_.features || plan_.names.size() > 1))
        refuse_missing(trained()->label, "that holds the labels in the training table");
    } else if (!request_.label_column.empty()) {
      plan_.label = find_given("data.label-column", request_.label_column);
    } else {
      guess_label();
    }
    if (!plan_.label && !request_.features && plan_.names.size() == 1)
      plan_.label = 0;
    if (plan_.label)
      taken_[*plan_.label] = true;
    else if (request_.label == label_need::required)
      file_.fail("name the column that holds the labels in data.label-column; " + list_names());
  }

  void guess_label() {
    for (const auto* name : usual_label_names) {
      // A y beside an x is a coordinate, unless there is nothing else.
      if (name == std::string_view("y") &&
          (plan_.label || (by_name_.contains("x") && plan_.names.size() > 2)))
        continue;
      const auto found = find_name(name);
      if (found && plan_.label)
        refuse_rivals(*found, *plan_.label);
      if (found)
        plan_.label = found;
    }
    if (plan_.label && !plan_.hints.empty())
      refuse_doubtful_label(*plan_.label);
  }

  bool may_be_label(size_t column) const {
    const auto hint = plan_.hints[column];
    return !taken_[column] && hint != column_hint::kept &&
           (hint == column_hint::none || layout_.two_valued[column]);
  }

  /// Features are called "class" and "y" too. Labels stand first or last, as would their rival.
  void refuse_doubtful_label(size_t label) const {
    if (const auto name = folded_text(plan_.names[label]); name != "class" && name != "y")
      return;
    std::vector<size_t> open;
    for (size_t column = 0; column < taken_.size(); ++column)
      if (column == label || may_be_label(column))
        open.push_back(column);
    const bool inside = label != open.front() && label != open.back();
    for (const auto rival : {open.front(), open.back()})
      if (rival != label &&
          (layout_.two_valued[rival] || (inside && !layout_.two_valued[open.back()])))
        refuse_rivals(label, rival);
  }

  [[noreturn]] void refuse_rivals(size_t one, size_t other) const {
    fail(one, fmt::format("the label is ambiguous: it may be {} or {}; set data.label-column",
                          in_quotes(plan_.names[one]), in_quotes(plan_.names[other])));
  }

  void take_trained_features() {
    for (const auto& feature : trained()->features) {
      const auto& name = feature.name;
      const auto column = find_name(name);
      if (!column || taken_[*column])
        refuse_missing(name, "that the model is trained on");
      taken_[*column] = true;
      plan_.features.push_back(*column);
    }
    if (!request_.same_columns)
      return;
    for (const auto& name : trained()->columns)
      if (const auto skipped = find_name(name))
        taken_[*skipped] = true;
    const auto extra = static_cast<size_t>(std::ranges::find(taken_, false) - taken_.begin());
    if (extra < taken_.size())
      fail(extra, "the training table has no column " + in_quotes(plan_.names[extra]));
  }

  void take_other_columns() {
    if (trained() == nullptr && layout_.has_header && layout_.names[0].empty() && !taken_[0] &&
        plan_.hints[0] != column_hint::kept)
      plan_.unnamed = 0;
    for (size_t column = 0; column < taken_.size(); ++column) {
      if (taken_[column] || column == plan_.unnamed)
        continue;
      if (layout_.has_header && layout_.names[column].empty() &&
          (column > 0 || trained() != nullptr))
        fail(column, fmt::format("this column has no name; give it one or, if it only numbers the "
                                 "rows, set data.skip-columns = {}",
                                 column + 1));
      find_name(plan_.names[column]); // Another table must be able to match it.
      plan_.features.push_back(column);
    }
    if (plan_.features.empty())
      file_.fail("the table has no column to learn from; commas, semicolons, tabs or bars must "
                 "stand between its columns");
  }

  std::string list_names() const {
    if (!layout_.has_header)
      return fmt::format("the table has {} columns, and no header that is as wide as its rows",
                         plan_.names.size());
    constexpr size_t most_shown = 12;
    std::string list = fmt::format("line {} has", layout_.first_line);
    for (size_t column = 0; column < std::min(most_shown, plan_.names.size()); ++column)
      list += (column == 0 ? " " : ", ") + in_quotes(plan_.names[column]);
    return plan_.names.size() > most_shown ? list + " and more" : list;
  }

  [[noreturn]] void refuse_missing(const std::string& name, const std::string& role) const {
    file_.fail(fmt::format("the column {} {} is missing; {}{}", in_quotes(name), role, list_names(),
                           layout_.has_header ? did_you_mean(name, plan_.names) : ""));
  }

  [[noreturn]] void fail(size_t column, const std::string& problem) const {
    file_.fail(fmt::format("line {}, column {}: {}", layout_.first_line, column + 1, problem));
  }

  const byte_reader& file_;
  const table_layout& layout_;
  const table_request& request_;
  std::vector<bool> taken_;
  std::multimap<std::string, size_t> by_name_;
  column_plan plan_;
};

} // namespace

std::vector<std::string> expected_names(const table_request& request) {
  std::vector<std::string> names = {request.label_column, request.id_column};
  if (request.trained != nullptr)
    names.insert(names.end(), request.trained->columns.begin(), request.trained->columns.end());
  // Not "y", which is as often a label itself.
  if (request.label_column.empty())
    names.insert(names.end(), usual_label_names.begin(), usual_label_names.end() - 1);
  return names;
}

column_plan plan_columns(const byte_reader& file, const table_layout& layout,
                         const table_request& request) {
  return column_planner(file, layout, request).plan();
}

} // namespace troupe
