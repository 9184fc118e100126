#include "model/data/table_cells.hpp"

#include "base/encoding.hpp"
#include "base/text.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <span>

namespace troupe {
namespace {

std::string map_text(std::string_view text, int options) {
  if (text.empty())
    return {};
  utf8proc_uint8_t* mapped = nullptr;
  const auto size = ::utf8proc_map(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &mapped,
      static_cast<utf8proc_option_t>(options | UTF8PROC_COMPOSE | UTF8PROC_STRIPCC));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(mapped, std::free);
  if (size >= 0)
    return {mapped, mapped + size};
  if (size != UTF8PROC_ERROR_INVALIDUTF8)
    throw std::bad_alloc();
  std::string converted;
  while (converted += take_as_utf8(text, "WINDOWS-1252"), !text.empty()) {
    // The five bytes that it leaves out get private characters, so that no two texts merge.
    converted += {'\xee', '\x82', text.front()};
    text.remove_prefix(1);
  }
  return map_text(converted, options);
}

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool is_decimal_mark(char c) {
  return c == '.' || c == ',';
}

char other_mark(char mark) {
  return mark == ',' ? '.' : ',';
}

/// Whether `cell` is a number like 1.234, which may be a thousand times as much.
bool could_be_grouped(std::string_view cell) {
  cell.remove_prefix(cell.find_first_of("0123456789.,"));
  return cell.size() >= 5 && cell.size() <= 7 && cell.front() != '0' &&
         is_decimal_mark(cell[cell.size() - 4]) &&
         std::ranges::count_if(cell, is_digit) + 1 == std::ssize(cell);
}

/// `cell` without the marks between its thousands. A point or a comma is known to be one only if
/// the other of the two follows.
std::string ungrouped(std::string_view cell) {
  constexpr auto marks =
      std::to_array<std::string_view>({",", ".", " ", "\u00a0", "\u202f", "\xa0", "'", "’"});
  const auto digits = [](std::string_view text) {
    return static_cast<size_t>(std::ranges::find_if_not(text, is_digit) - text.begin());
  };
  const auto leading = digits(cell);
  std::string plain(cell.substr(0, leading));
  auto rest = cell.substr(leading);
  const auto* mark = std::ranges::find_if(marks, [&](auto one) { return rest.starts_with(one); });
  if (leading == 0 || leading > 3 || cell.front() == '0' || mark == marks.end())
    return std::string(cell);
  while (rest.starts_with(*mark) && digits(rest.substr(mark->size())) == 3) {
    plain += rest.substr(mark->size(), 3);
    rest.remove_prefix(mark->size() + 3);
  }
  if (is_decimal_mark(mark->front()) && !rest.starts_with(*mark == "," ? '.' : ','))
    return std::string(cell);
  return plain.append(rest);
}

/// Such as -1,234,567, if `mark` is the comma.
std::optional<double> whole_number_in(std::string_view cell, char mark) {
  if (mark == 0 || cell.size() < 5 || cell[cell.size() - 4] != mark)
    return std::nullopt;
  return number_in(std::string(cell) + (mark == ',' ? ".0" : ",0"));
}

std::optional<double> plain_number_in(std::string_view cell) {
  if (cell.starts_with('+') && !cell.starts_with("+-"))
    cell.remove_prefix(1);
  if (cell.empty())
    return std::nullopt;
  double value = 0;
  const auto read = std::from_chars(cell.begin(), cell.end(), value);
  if (read.ec != std::errc() || read.ptr != cell.end() || !std::isfinite(value))
    return std::nullopt;
  return value + 0.0; // Spreadsheets drop the sign of -0.
}

} // namespace

std::string normal_text(std::string_view cell) {
  return map_text(cell, 0);
}

std::string folded_text(std::string_view cell) {
  if (std::ranges::all_of(cell, [](char c) { return c >= ' ' && c <= '~'; })) {
    std::string lower(cell);
    for (char& c : lower)
      c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    return lower;
  }
  return map_text(cell, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
}

bool means_missing(std::string_view cell) {
  constexpr auto marks = std::to_array<std::string_view>(
      {"", "na", "n/a", "<na>", "nan", "null", "?", "#n/a", "#value!", "#ref!", "#div/0!"});
  return std::ranges::count(marks, folded_text(cell)) > 0;
}

bool is_empty_feature(std::string_view cell) {
  constexpr auto marks = std::to_array<std::string_view>({"-", "--", "–", "—", ".", "none", "\\n"});
  return means_missing(cell) || std::ranges::count(marks, folded_text(cell)) > 0;
}

std::string category_of(std::string_view cell) {
  if (const auto number = number_in(cell))
    return fmt::format("{}", *number);
  auto key = is_empty_feature(cell) ? "" : folded_text(cell.substr(0, max_name_bytes));
  if (const auto last = key.find_last_not_of(".,; "); last != key.npos)
    key.erase(last + 1);
  return key;
}

bool looks_like_number(std::string_view folded) {
  constexpr size_t longest_unit = 4;
  const auto first = folded.find_first_of("0123456789");
  // 1.2.2024 is a date.
  const auto point = folded.find('.');
  if (first == folded.npos || (point != folded.npos && folded.find('.', point + 1) <= point + 3))
    return false;
  const auto unit =
      folded.substr(std::min(folded.size(), folded.find_first_not_of("0123456789.,' ", first)));
  return folded.find_first_not_of("+-.( <>=~$£¥€−") >= first && unit.size() <= longest_unit &&
         std::ranges::none_of(unit, is_digit);
}

std::string as_utf8(std::string_view cell) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(cell.data());
  const bool valid =
      ::utf8proc_decompose(bytes, std::ssize(cell), nullptr, 0, UTF8PROC_STABLE) >= 0;
  return valid ? std::string(cell) : normal_text(cell);
}

void add_remark(std::vector<std::string>& lines, std::string_view title,
                const std::vector<std::string>& items, size_t most_shown) {
  if (items.empty())
    return;
  const auto shown = std::span(items).first(std::min(most_shown, items.size()));
  lines.push_back(fmt::format("{}: {}", title, fmt::join(shown, ", ")));
  if (shown.size() < items.size())
    lines.back() += fmt::format(" and {} more", items.size() - shown.size());
}

std::optional<double> number_in(std::string_view cell) {
  if (const auto value = plain_number_in(cell))
    return value;
  constexpr std::string_view minus_sign = "−";
  std::string plain;
  if (cell.starts_with(minus_sign) || cell.starts_with('-')) {
    plain = "-";
    cell.remove_prefix(cell.starts_with('-') ? 1 : minus_sign.size());
  }
  plain += ungrouped(cell);
  if (const auto comma = plain.find(','); comma != plain.npos)
    plain[comma] = '.';
  return plain_number_in(plain);
}

char decimal_mark_from(std::string_view cell) {
  const auto at = cell.find_last_of(".,");
  if (at == cell.npos)
    return '\0';
  if (number_in(cell))
    return could_be_grouped(cell) ? '\0' : cell[at];
  return whole_number_in(cell, cell[at]) ? other_mark(cell[at]) : '\0';
}

std::optional<bool> truth_in(std::string_view cell) {
  const auto word = cell.size() <= 5 ? canonical_name(cell) : "";
  return word == "true" || word == "false" ? std::optional(word == "true") : std::nullopt;
}

table_cells::table_cells(const byte_reader& file, char separator, char decimal_mark,
                         std::vector<std::string> names)
    : file_(file), usual_mark_(separator == ';' ? ',' : '.'),
      thousands_mark_(decimal_mark == 0 ? '\0' : other_mark(decimal_mark)),
      names_(std::move(names)), columns_(names_.size()) {}

std::optional<double> table_cells::number(std::string_view cell, cell_place place) {
  auto& use = columns_[place.column];
  if (const auto whole = whole_number_in(cell, thousands_mark_); whole && !use.marked) {
    use.grouped = true;
    return whole;
  }
  const auto value = number_in(cell);
  if (!value)
    return std::nullopt;
  const auto mark = std::find_if(cell.rbegin(), cell.rend(), is_decimal_mark);
  if (mark == cell.rend()) {
    use.unmarked = true;
    return value;
  }
  if (use.grouped)
    fail(place, in_quotes(cell) + " is ambiguous, since the marks above it were taken to stand "
                                  "between thousands; remove those");
  use.marked = true;
  if (mark_ == 0) {
    mark_ = *mark;
    first_marked_ = cell;
    first_place_ = place;
  }
  if (*mark != mark_)
    fail(place, fmt::format("{} is ambiguous, since line {}, column {} has {}; use one decimal "
                            "mark in the whole table, and none between thousands",
                            in_quotes(cell), first_place_.line, first_place_.column + 1,
                            in_quotes(first_marked_)));
  proven_ = proven_ || !could_be_grouped(cell);
  return value;
}

std::optional<double> table_cells::feature(std::string_view cell, cell_place place) {
  if (const auto value = number(cell, place))
    return value;
  const size_t bracket = cell.starts_with('(') ? 1 : 0;
  if (cell.size() > 1 && cell.back() == (bracket == 1 ? ')' : '-') && is_digit(cell[bracket]))
    return number("-" + std::string(cell.substr(bracket, cell.size() - bracket - 1)), place);
  const auto truth = truth_in(cell);
  return truth ? std::optional(*truth ? 1.0 : 0.0) : std::nullopt;
}

void table_cells::refuse_as_number(std::string_view cell, cell_place place,
                                   std::string_view other_ways) const {
  const char* advice = "mend it";
  if (names_.size() == 1 && cell.find(' ') != cell.npos)
    advice = "columns are separated by commas, semicolons, tabs or |, not by spaces";
  else if (looks_like_number(folded_text(cell)))
    advice = "write it like -1234.5, with no unit and nothing between thousands";
  fail(place, fmt::format("{} is not a number; {}{}", in_quotes(cell), advice, other_ways));
}

void table_cells::finish() const {
  if (mark_ == 0 || proven_)
    return;
  // Counts look like this: 950, then 1,234.
  const bool like_counts = mark_ == ',' && std::ranges::any_of(columns_, [](column_use use) {
                             return use.marked && use.unmarked;
                           });
  if (mark_ != usual_mark_ || like_counts)
    fail(first_place_,
         fmt::format("{} is ambiguous, as are all numbers with that mark here; remove the marks if "
                     "they stand between thousands, or else write this one as {}0",
                     in_quotes(first_marked_), first_marked_));
}

void table_cells::fail(cell_place place, const std::string& problem) const {
  const bool named = place.column < names_.size() && !names_[place.column].empty();
  file_.fail(fmt::format("line {}, column {}{}: {}", place.line, place.column + 1,
                         named ? " (" + in_quotes(names_[place.column]) + ")" : "", problem));
}

} // namespace troupe
