#include "config/setting.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>
#include <ini.h>
#include <map>
#include <mutex>
#include <optional>

namespace troupe {
namespace {

/// A path of PATH_MAX bytes fits, with its key and a comment.
constexpr int max_line_bytes = 8192;
/// inih silently cuts longer section names.
constexpr size_t max_section_bytes = 49;

/// Pasted text brings no-break and zero-width spaces, and joined files a BOM in their middle.
constexpr auto blanks = std::to_array<std::string_view>(
    {" ", "\t", "\f", "\v", "\u00a0", "\u2009", "\u200b", "\u202f", "\u3000", "\ufeff"});

using quote_pair = std::pair<std::string_view, std::string_view>;
constexpr auto quote_pairs = std::to_array<quote_pair>(
    {{"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}, {"\u201e", "\u201c"}});

std::string_view trim(std::string_view text) {
  for (size_t before = SIZE_MAX; text.size() < before;) {
    before = text.size();
    for (const auto blank : blanks) {
      if (text.starts_with(blank))
        text.remove_prefix(blank.size());
      if (text.ends_with(blank))
        text.remove_suffix(blank.size());
    }
  }
  return text;
}

bool is_blank_or_comment(std::string_view text) {
  text = trim(text);
  return text.empty() || text[0] == '#' || text[0] == ';';
}

[[noreturn]] void refuse_syntax(const std::string& origin, const std::string& why) {
  throw input_error(printable(origin) + ": " + why);
}

/// A comment starts at a `#` or `;` that follows a blank.
std::string_view without_comment(std::string_view text) {
  for (size_t i = text.find_first_of("#;"); i != text.npos; i = text.find_first_of("#;", i + 1)) {
    const auto before = text.substr(0, i);
    if (i == 0 || trim(before).size() < i)
      return trim(before);
  }
  return text;
}

/// What stands between the quotes that open `text`, which is left with what follows them.
std::optional<std::string> take_quoted(std::string_view& text, const quote_pair& quotes) {
  constexpr std::string_view escapes = "\"\\nrt";
  constexpr std::string_view meanings = "\"\\\n\r\t";
  std::string value;
  for (size_t i = quotes.first.size(); i < text.size(); ++i) {
    if (text.substr(i).starts_with(quotes.second)) {
      text.remove_prefix(i + quotes.second.size());
      return value;
    }
    const bool escaped = quotes.first == "\"" && text[i] == '\\' && i + 1 < text.size() &&
                         escapes.find(text[i + 1]) != escapes.npos;
    value += escaped ? meanings[escapes.find(text[++i])] : text[i];
  }
  return std::nullopt;
}

const quote_pair* opening_quotes(std::string_view text) {
  const auto* found = std::ranges::find_if(
      quote_pairs, [&](const quote_pair& quotes) { return text.starts_with(quotes.first); });
  return found == quote_pairs.end() ? nullptr : found;
}

std::string value_in_file(std::string_view text, const std::string& origin) {
  const auto* quotes = opening_quotes(text);
  if (quotes == nullptr)
    return std::string(without_comment(text));
  auto value = take_quoted(text, *quotes);
  if (!value)
    refuse_syntax(origin, "the closing quote is missing in " + printable(text.substr(0, 200)));
  if (!is_blank_or_comment(text))
    refuse_syntax(origin,
                  in_quotes(trim(text)) + " follows the closing quote; start a comment with #");
  return *value;
}

/// Done on reading, since the process that later uses the path may have another home.
std::string expand_home(const std::string& value) {
  const char* home = std::getenv("HOME");
  return home != nullptr && value.starts_with("~/") ? home + value.substr(1) : value;
}

/// Feeds lines to inih, which splits them, and collects its findings with their line numbers.
class ini_file {
public:
  explicit ini_file(const std::filesystem::path& file) : name_(file), lines_(read_lines(file)) {
    // A pipe has no folder of its own.
    folder_ = std::filesystem::is_regular_file(file) && !name_.starts_with("/dev/fd/") &&
                      name_ != "/dev/stdin"
                  ? std::filesystem::canonical(std::filesystem::absolute(file).parent_path())
                  : std::filesystem::current_path();
  }

  setting_list parse() {
    static std::once_flag once;
    std::call_once(once, [] {
      ini_allow_inline_comments = false; // It would cut inside quotes.
      ini_stop_on_first_error = true;
      ini_max_line = max_line_bytes + 3;
    });
    const int bad_line = ini_parse_stream(on_read, this, on_pair, this);
    if (failure_)
      std::rethrow_exception(failure_);
    if (bad_line != 0)
      refuse_line();
    return std::move(settings_);
  }

private:
  static char* on_read(char* buffer, int size, void* self) {
    auto& file = *static_cast<ini_file*>(self);
    const bool more = file.number_ < file.lines_.size() && file.guarded([&] {
      buffer[file.next_line().copy(buffer, static_cast<size_t>(size) - 1)] = '\0';
    });
    return more ? buffer : nullptr;
  }

  static int on_pair(void* self, const char* section, const char* name, const char* value) {
    auto& file = *static_cast<ini_file*>(self);
    return file.guarded([&] { file.add(trim(section), trim(name), trim(value)); }) ? 1 : 0;
  }

  /// Keeps exceptions from unwinding through C.
  template <class Action>
  bool guarded(const Action& action) {
    try {
      action();
    } catch (...) {
      failure_ = std::current_exception();
    }
    return !failure_;
  }

  /// Trimmed, since inih takes an indented line to continue the value above it.
  std::string_view next_line() {
    const auto line = trim(lines_[number_++]);
    if (is_blank_or_comment(line))
      return {};
    if (line.size() > max_line_bytes)
      refuse_syntax(origin(), "a line holds " + std::to_string(max_line_bytes) + " bytes at most");
    // inih would drop whatever follows the bracket.
    const size_t close = line.find(']');
    if (line[0] == '[' &&
        (close > max_section_bytes || !is_blank_or_comment(line.substr(close + 1))))
      refuse_line();
    return line;
  }

  void add(std::string_view section, std::string_view name, std::string_view value) {
    if (name.empty())
      refuse_line();
    if (section.empty() && name.find('.') == name.npos)
      refuse_syntax(origin(), in_quotes(name) +
                                  " stands before any section; put a line such as [job] above it");
    auto key =
        canonical_name(section.empty() ? "" : std::string(section) + ".") + canonical_name(name);
    const auto [first, is_new] = line_of_key_.emplace(key, number_);
    if (!is_new)
      refuse_syntax(origin(), in_quotes(key) + " was already set on line " +
                                  std::to_string(first->second) + "; remove one of the two");
    settings_.push_back({key, expand_home(value_in_file(value, origin())), origin(), folder_});
  }

  [[noreturn]] void refuse_line() const {
    refuse_syntax(origin(),
                  "expected [section] or key = value, not " + in_quotes(trim(lines_[number_ - 1])));
  }

  std::string origin() const { return name_ + ":" + std::to_string(number_); }

  std::string name_;
  std::vector<std::string> lines_;
  std::string folder_;
  size_t number_ = 0;
  std::map<std::string, size_t> line_of_key_;
  setting_list settings_;
  std::exception_ptr failure_;
};

} // namespace

setting_list read_settings(const std::filesystem::path& file) {
  return ini_file(file).parse();
}

setting parse_override(std::string_view assignment) {
  const size_t equals = assignment.find('=');
  const auto key = trim(assignment.substr(0, equals));
  if (equals == assignment.npos || key.find('.') == key.npos || key.starts_with('.') ||
      key.ends_with('.'))
    refuse_syntax("--set",
                  "expected section.key=value, as in job.batch=64, not " + in_quotes(assignment));

  // A command line has no comments, and quotes count only if they enclose the whole value.
  auto rest = trim(assignment.substr(equals + 1));
  std::string value(rest);
  if (const auto* quotes = opening_quotes(rest)) {
    if (const auto inner = take_quoted(rest, *quotes); inner && rest.empty())
      value = *inner;
  }
  return {canonical_name(key), expand_home(value), "--set", std::filesystem::current_path()};
}

} // namespace troupe
