#include "cli/shell_words.hpp"

#include "base/errors.hpp"

#include <algorithm>
#include <cctype>

namespace troupe {
namespace {

constexpr std::string_view blanks = " \t\r";

/// Takes the word at the start of `rest`.
std::string take_word(std::string_view& rest) {
  std::string word;
  char quote = 0;
  for (; !rest.empty() && (quote != 0 || blanks.find(rest[0]) == blanks.npos);
       rest.remove_prefix(1)) {
    const char next = rest.size() > 1 ? rest[1] : '\0';
    const bool escapes = quote == 0 || (quote == '"' && (next == '"' || next == '\\'));
    if (rest[0] == '\\' && escapes) {
      if (next == '\0')
        throw input_error("the line ends in a backslash; a command must be on one line");
      word += next;
      rest.remove_prefix(1);
    } else if (quote == 0 && (rest[0] == '"' || rest[0] == '\'')) {
      quote = rest[0];
    } else if (rest[0] == quote) {
      quote = 0;
    } else {
      word += rest[0];
    }
  }
  if (quote != 0)
    throw input_error(std::string("the quote ") + quote + " is not closed");
  return word;
}

} // namespace

std::vector<std::string> split_words(std::string_view line) {
  if (line.find('\0') != line.npos)
    throw input_error("the line holds a zero byte; commands must be UTF-8 text");
  std::vector<std::string> words;
  while (true) {
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(blanks)));
    if (line.empty() || line[0] == '#')
      return words;
    words.push_back(take_word(line));
  }
}

std::string quote_word(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("/._-:+,@").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain))
    return std::string(word);
  std::string quoted = "'";
  for (const char c : word)
    quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

} // namespace troupe
