#pragma once

#include <chrono>
#include <span>
#include <string>
#include <string_view>

namespace troupe {

/// `text` made safe for one line of a terminal: control characters and bad UTF-8 become escapes.
std::string printable(std::string_view text);

/// `text` made printable, cut short if it is long, and put in double quotes.
std::string in_quotes(std::string_view text);

/// `name` as keys and choices are compared: in lower case, with dashes for underscores.
std::string canonical_name(std::string_view name);

/// `; did you mean "x"?` for the candidate nearest to `word`, or nothing if none is near.
std::string did_you_mean(std::string_view word, std::span<const std::string> candidates);

/// A length of time as people write it: `250 ms`, `1.5 s`, `3 min 20 s`, `2 h 5 min`.
std::string format_duration(std::chrono::milliseconds time);

} // namespace troupe
