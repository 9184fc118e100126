#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Splits a line as a shell would, with quotes, backslashes and `#` comments, but expands nothing.
/// Throws `input_error` for a quote that is not closed.
std::vector<std::string> split_words(std::string_view line);

/// `word` in a form that a shell, and `split_words`, read back as it is.
std::string quote_word(std::string_view word);

} // namespace troupe
