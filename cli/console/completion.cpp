#include "cli/console/completion.hpp"

#include "base/text.hpp"
#include "cli/session/interrupts.hpp"
#include "cli/shell_words.hpp"
#include "config/key_table.hpp"

#include <algorithm>
#include <set>

namespace troupe {
namespace {

using word_set = std::set<std::string>;

/// A line up to the cursor.
struct partial_line {
  std::vector<std::string> words; ///< The finished ones.
  std::string typed;
  std::string quote; ///< The one that is still open, if any.
};

std::optional<partial_line> read_partial(std::string_view line) {
  constexpr char cursor = '\x01';
  for (const std::string quote : {"", "'", "\""}) {
    try {
      auto words = split_words(std::string(line) + cursor + quote);
      if (words.empty() || !words.back().ends_with(cursor))
        break; // In a comment.
      auto typed = words.back().substr(0, words.back().size() - 1);
      words.pop_back();
      return partial_line{std::move(words), std::move(typed), quote};
    } catch (const input_error&) {
      continue;
    }
  }
  return {};
}

std::string escaped_within(const std::string& quote, std::string_view text) {
  std::string result;
  for (const char c : text) {
    const std::string one(1, c);
    const bool is_plain =
        static_cast<unsigned char>(c) >= 0x80 || c == '=' || quote_word(one) == one;
    if (quote.empty())
      result += is_plain ? one : '\\' + one;
    else if (one == quote ||
             (quote == "\"" && std::string_view("\\$`!").find(c) != std::string::npos))
      result.append(quote).append("\\").append(one).append(quote);
    else
      result += one;
  }
  return result;
}

word_set command_names(bool in_console) {
  word_set names{"help"};
  if (in_console)
    names.insert("quit");
  for (const auto& one : all_commands())
    if (in_console ? one.in_console : one.name != "daemon")
      names.insert(one.name);
  return names;
}

/// Folders, which end in a slash, and the files whose names end in `ending`.
word_set paths_after(const std::string& typed, std::string_view ending, bool knows_tilde) {
  constexpr size_t most_paths = 10'000;
  const auto folder = typed.substr(0, typed.rfind('/') + 1);
  const auto start = typed.substr(folder.size());
  const char* home = std::getenv("HOME");
  const auto place = knows_tilde && home != nullptr && folder.starts_with("~/")
                         ? home + folder.substr(1)
                         : folder + ".";
  word_set paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(place, error), end;
       !error && entry != end && paths.size() < most_paths; entry.increment(error)) {
    const auto name = entry->path().filename().string();
    if (!name.starts_with(start) || (start.empty() && name.starts_with('.')))
      continue;
    if (std::error_code ignored; entry->is_directory(ignored))
      paths.insert(folder + name + '/');
    else if (name.ends_with(ending))
      paths.insert(folder + name);
  }
  return paths;
}

/// Those of every job, and those that the job files among `words` have.
word_set setting_keys(const std::vector<std::string>& words) {
  word_set keys;
  try {
    parse_job({{"no.such-key"}});
  } catch (const unknown_key& refusal) {
    keys.insert(refusal.known().begin(), refusal.known().end());
  }
  std::erase_if(keys, [](const std::string& key) { return key.ends_with('*'); });
  for (const auto& word : words) {
    try {
      if (std::error_code ignored;
          word.ends_with(".ini") && std::filesystem::is_regular_file(word, ignored))
        for (const auto& each : read_settings(word))
          if (each.key.starts_with("model."))
            keys.insert(each.key);
    } catch (const input_error&) {
      continue;
    }
  }
  return keys;
}

word_set with_prefix(const std::string& prefix, const word_set& words) {
  word_set all;
  for (const auto& word : words)
    all.insert(prefix + word);
  return all;
}

word_set assignments(const partial_line& line, const std::string& typed, bool knows_tilde) {
  const auto equals = typed.find('=');
  if (equals != std::string::npos) {
    const auto key = typed.substr(0, equals + 1);
    const bool takes_path =
        key.starts_with("data.t") || key == "job.program=" || key == "job.init=";
    return takes_path ? with_prefix(key, paths_after(typed.substr(key.size()), "", knows_tilde))
                      : word_set();
  }
  word_set words;
  for (const auto& key : setting_keys(line.words))
    words.insert(typed.find('.') == typed.npos ? key.substr(0, key.find('.') + 1) : key + '=');
  return words;
}

/// The running jobs or, if none of those fits, all. Nothing after three seconds of silence.
word_set job_numbers(const partial_line& line, const completion_scope& scope) {
  std::map<std::string, std::vector<std::string>> options;
  for (size_t at = 1; at < line.words.size(); ++at)
    if (const auto& word = line.words[at]; word.find('=') != word.npos)
      options[word.substr(0, word.find('='))] = {word.substr(word.find('=') + 1)};
    else if (at + 1 < line.words.size())
      options[word] = {line.words[at + 1]};
  std::stop_source late;
  const std::jthread timer([&](const std::stop_token& done) {
    if (sleep_unless_stopped(done, std::chrono::seconds(3)))
      late.request_stop();
  });
  word_set running;
  word_set all;
  try {
    const auto cluster = scope.cluster(invocation(line.words[0], options));
    for (const auto& job : cluster->calls().status(late.get_token()).jobs)
      if (const auto number = std::to_string(job.id); number.starts_with(line.typed))
        (has_ended(job.state) ? all : running).insert(number);
  } catch (const std::runtime_error&) {
    return {};
  }
  return running.empty() ? all : running;
}

/// For what help calls `kind`.
word_set values_of(const std::string& kind, const partial_line& line, const std::string& typed,
                   const completion_scope& scope) {
  const word_set path_kinds{"FILE", "DIR", "MODEL", "DATA", "SCRIPT", "ARGS"};
  if (kind == "JOB")
    return job_numbers(line, scope);
  if (kind == "SECTION.KEY=VALUE")
    return assignments(line, typed, !scope.in_console);
  if (kind.starts_with("JOB.ini")) {
    auto paths = paths_after(typed, ".ini", !scope.in_console);
    if (kind.ends_with(".py"))
      paths.merge(paths_after(typed, ".py", !scope.in_console));
    return paths;
  }
  if (path_kinds.contains(kind))
    return paths_after(typed, kind == "DIR" ? "/" : "", !scope.in_console);
  return {};
}

word_set candidates_for(const partial_line& line, const completion_scope& scope) {
  if (line.words.empty() || (line.words.size() == 1 && line.words[0] == "help"))
    return command_names(scope.in_console);
  const auto chosen = std::ranges::find(all_commands(), line.words[0], &command::name);
  if (chosen == all_commands().end())
    return {};
  const auto parameters = parameters_of(*chosen);
  const auto value_kind = [&](const std::string& option) {
    const auto found = std::ranges::find(parameters, option, &parameter::name);
    return found == parameters.end() ? "" : found->value;
  };
  if (const auto kind = value_kind(line.words.back()); !kind.empty())
    return values_of(kind, line, line.typed, scope);
  if (const auto equals = line.typed.find('=');
      line.typed.starts_with("--") && equals != std::string::npos)
    return with_prefix(line.typed.substr(0, equals + 1),
                       values_of(value_kind(line.typed.substr(0, equals)), line,
                                 line.typed.substr(equals + 1), scope));

  size_t given = 0;
  for (size_t at = 1; at < line.words.size(); ++at)
    given += !line.words[at].starts_with('-') && value_kind(line.words[at - 1]).empty() ? 1 : 0;
  word_set options{"--help"};
  std::vector<std::string> operands;
  for (const auto& one : parameters)
    if (is_option(one))
      options.insert(one.name);
    else
      operands.push_back(one.name);
  if (line.typed.starts_with('-'))
    return options;
  if (given < operands.size())
    return values_of(operands[given], line, line.typed, scope);
  // A script's own arguments go on and on.
  return chosen->parse != nullptr ? values_of("FILE", line, line.typed, scope) : options;
}

} // namespace

std::vector<completion> complete(std::string_view line, const completion_scope& scope) {
  auto partial = read_partial(line);
  if (!partial)
    return {};
  auto& words = partial->words;
  if (!words.empty() &&
      (!scope.in_console || words[0] == "troupe" || words[0].ends_with("/troupe")))
    words.erase(words.begin());
  const auto& typed = partial->typed;
  std::vector<completion> found;
  for (const auto& word : candidates_for(*partial, scope)) {
    if (!word.starts_with(typed) || printable(word) != word)
      continue;
    auto rest = escaped_within(partial->quote, std::string_view(word).substr(typed.size()));
    const bool goes_on = word.ends_with('/') || word.ends_with('=') || word.ends_with('.');
    // bash closes a quote by itself.
    if (!goes_on && (scope.in_console || partial->quote.empty()))
      rest += partial->quote + ' ';
    found.push_back({word.substr(typed.rfind('/') + 1), std::move(rest)});
  }
  return found;
}

} // namespace troupe
