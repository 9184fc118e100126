#pragma once

// Turns the text of one setting into a typed value. Each function throws `input_error`.

#include "config/setting.hpp"

#include <chrono>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// The upper limit of a number that need only be finite.
inline constexpr double any_finite = std::numeric_limits<double>::max();

/// Throws `origin: key must be <expected>, not "value"`.
[[noreturn]] void refuse_value(const setting& given, const std::string& expected);

/// Whether the value is `word`, in any letter case.
bool is_word(const setting& given, std::string_view word);

/// A whole number, which may be written as `1_000` or `1e6`.
int64_t as_integer(const setting& given, int64_t min, int64_t max);

/// A whole number of 64 bits that is not negative.
uint64_t as_unsigned(const setting& given);

/// A finite number.
double as_number(const setting& given, double min, double max);

/// `true`, `yes`, `on` or `1`, or their opposites.
bool as_boolean(const setting& given);

/// A number and a unit, as in `200ms`; a bare number is seconds.
std::chrono::milliseconds as_duration(const setting& given, std::chrono::milliseconds min);

/// The index of the value among `words`.
size_t as_choice(const setting& given, const std::vector<std::string>& words);

/// An absolute path; an empty value stays empty.
std::string as_path(const setting& given);

} // namespace troupe
