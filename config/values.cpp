#include "config/values.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

namespace troupe {
namespace {

struct time_unit {
  std::string_view name;
  double milliseconds;
};

constexpr auto time_units = std::to_array<time_unit>({{"ns", 1e-6},
                                                      {"us", 1e-3},
                                                      {"ms", 1},
                                                      {"", 1e3},
                                                      {"s", 1e3},
                                                      {"sec", 1e3},
                                                      {"second", 1e3},
                                                      {"seconds", 1e3},
                                                      {"m", 6e4},
                                                      {"min", 6e4},
                                                      {"minute", 6e4},
                                                      {"minutes", 6e4},
                                                      {"h", 36e5},
                                                      {"hour", 36e5},
                                                      {"hours", 36e5},
                                                      {"d", 864e5},
                                                      {"day", 864e5},
                                                      {"days", 864e5}});

/// Longer times would overflow the nanoseconds of a clock when a few are added up.
constexpr std::chrono::milliseconds longest_time = std::chrono::days(365);

/// No number or choice holds `#` or `;`, so there they start a comment even with no space before.
std::string_view before_comment(const setting& given) {
  return std::string_view(given.value).substr(0, given.value.find_first_of("#;"));
}

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

/// The value as `from_chars` wants it: no plus sign, and no underscores between digits.
std::string numeral(const setting& given) {
  auto text = before_comment(given);
  if (text.starts_with('+') && !text.starts_with("+-"))
    text.remove_prefix(1);
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool between_digits =
        i > 0 && i + 1 < text.size() && is_digit(text[i - 1]) && is_digit(text[i + 1]);
    if (text[i] != '_' || !between_digits)
      result += text[i];
  }
  return result;
}

template <class Number>
std::optional<Number> read_all(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    return std::nullopt;
  return number;
}

std::optional<int64_t> read_whole(std::string_view text) {
  if (const auto exact = read_all<int64_t>(text))
    return exact;
  // "1.000" is a thousand in much of the world, so it is not taken for one.
  if (text.size() > 4 && text[text.size() - 4] == '.' && text.ends_with("000"))
    return std::nullopt;
  const auto number = read_all<double>(text);
  if (number && std::abs(*number) < 0x1p63 && *number == std::floor(*number))
    return static_cast<int64_t>(*number);
  return std::nullopt;
}

std::string shortest(double number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
}

[[noreturn]] void refuse_numeral(const setting& given, const std::string& expected) {
  const bool has_comma = given.value.find(',') != std::string::npos;
  refuse_value(given, has_comma ? expected + " with no comma (as in 0.5 or 10_000)" : expected);
}

} // namespace

void refuse_value(const setting& given, const std::string& expected) {
  throw input_error(printable(given.origin + ": " + given.key) + " must be " + expected + ", not " +
                    (given.value.empty() ? "empty" : in_quotes(given.value)));
}

bool is_word(const setting& given, std::string_view word) {
  return canonical_name(before_comment(given)) == word;
}

int64_t as_integer(const setting& given, int64_t min, int64_t max) {
  const auto number = read_whole(numeral(given));
  if (!number || *number < min || *number > max)
    refuse_numeral(given,
                   "a whole number from " + std::to_string(min) + " to " + std::to_string(max));
  return *number;
}

uint64_t as_unsigned(const setting& given) {
  if (const auto exact = read_all<uint64_t>(numeral(given)))
    return *exact;
  const auto number = read_whole(numeral(given));
  if (!number || *number < 0)
    refuse_numeral(given, "a whole number from 0 to " + std::to_string(UINT64_MAX));
  return static_cast<uint64_t>(*number);
}

double as_number(const setting& given, double min, double max) {
  const auto number = read_all<double>(numeral(given));
  if (!number || !std::isfinite(*number) || *number < min || *number > max)
    refuse_numeral(given, max >= any_finite
                              ? "a finite number of " + shortest(min) + " or more"
                              : "a number from " + shortest(min) + " to " + shortest(max));
  return *number;
}

bool as_boolean(const setting& given) {
  const auto matches = [&](const char* word) { return is_word(given, word); };
  if (std::ranges::any_of(std::array{"true", "yes", "on", "1"}, matches))
    return true;
  if (std::ranges::any_of(std::array{"false", "no", "off", "0"}, matches))
    return false;
  refuse_value(given, "true or false");
}

std::chrono::milliseconds as_duration(const setting& given, std::chrono::milliseconds min) {
  const auto text = numeral(given);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  auto name = canonical_name(end);
  name.erase(0, name.find_first_not_of(' '));
  const auto* unit = std::ranges::find(time_units, name, &time_unit::name);
  if (error == std::errc() && unit != time_units.end() && number >= 0) {
    const double ms = std::round(number * unit->milliseconds);
    if (ms >= static_cast<double>(min.count()) && ms <= static_cast<double>(longest_time.count()))
      return std::chrono::milliseconds(static_cast<int64_t>(ms));
  }
  refuse_numeral(given, "a time such as 200ms, 1.5s, 10min or 2h, from " + format_duration(min) +
                            " to 365 days");
}

size_t as_choice(const setting& given, const std::vector<std::string>& words) {
  std::string listed;
  for (size_t i = 0; i < words.size(); ++i) {
    if (is_word(given, words[i]))
      return i;
    listed += (i == 0 ? "" : i + 1 == words.size() ? " or " : ", ") + words[i];
  }
  refuse_value(given, listed);
}

std::string as_path(const setting& given) {
  if (given.value.empty())
    return "";
  return (std::filesystem::path(given.folder) / given.value).lexically_normal();
}

} // namespace troupe
