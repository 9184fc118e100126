#include "cli/session/command.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "cli/display/layout.hpp"
#include "cli/session/session.hpp"
#include "cli/shell_words.hpp"
#include "config/values.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace troupe {
namespace {

constexpr std::string_view overview =
#include "help_text.inc"
    ;

std::string synopsis(const command& chosen) {
  auto text = chosen.name;
  for (const auto& one : chosen.parameters)
    if (!is_option(one))
      text += one.optional ? " [" + one.name + "]" : " " + one.name;
  return text;
}

std::string program_name(const session& context) {
  return context.program.empty() ? "troupe" : quote_word(program_invocation_name);
}

/// The overview's last paragraph is about the script in a checkout, which sets the variable.
std::string overview_for(const session& context) {
  std::string text(overview);
  if (context.program.empty() && std::getenv("TROUPE_COMMAND") != nullptr)
    return text;
  constexpr std::string_view usage = "Usage: troupe";
  text.erase(text.find("To start: "));
  text.replace(text.find(usage), usage.size(), "Usage: " + program_name(context));
  return text + "To start: " + program_name(context) + " run JOB.ini\n";
}

std::string help_of(const command& chosen, const session& context) {
  const std::string program = context.console != nullptr ? "" : program_name(context) + " ";
  std::vector<std::vector<std::string>> rows;
  for (const auto& one : parameters_of(chosen))
    rows.push_back({"  " + one.name + " " + one.value, one.help});
  auto usage = synopsis(chosen);
  usage.insert(chosen.parse != nullptr ? chosen.name.size() : usage.size(), " [OPTIONS]");
  return "Usage: " + program + usage + "\n\n" + chosen.summary + "\n\n" +
         table(rows, context.out.wrap_width()) + "\nExample: " + program + chosen.example + "\n";
}

std::string console_overview(size_t width) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& one : all_commands())
    if (one.in_console)
      rows.push_back({synopsis(one), one.summary});
  rows.push_back({"help COMMAND", "Shows a command's options and an example."});
  rows.push_back({"quit", "Leaves the console, as Ctrl-D does."});
  return table(rows, width);
}

const command& find_command(const std::string& name, bool in_console) {
  std::vector<std::string> names;
  for (const auto& one : all_commands()) {
    if (one.name == name && in_console && !one.in_console)
      throw input_error(name + " cannot run inside the console; start it from a shell");
    if (one.name == name)
      return one;
    names.push_back(one.name);
  }
  if (name.starts_with('-'))
    throw input_error("the command comes first, and options such as " + in_quotes(name) +
                      " after it; --help lists the commands");
  const auto nearest = did_you_mean(name, names);
  throw input_error("unknown command " + in_quotes(name) +
                    (nearest.empty() ? "; \"help\" lists the commands" : nearest));
}

input_error usage_error(const command& chosen, const std::string& problem) {
  return input_error(chosen.name + ": " + problem + " (see " + chosen.name + " --help)");
}

void assign_operands(const command& chosen, const std::vector<std::string>& words,
                     std::map<std::string, std::vector<std::string>>& values) {
  const auto required = std::ranges::count_if(
      chosen.parameters, [](const parameter& one) { return !is_option(one) && !one.optional; });
  auto spare = std::ssize(words) - required;
  auto word = words.begin();
  for (const auto& one : chosen.parameters) {
    if (is_option(one) || (one.optional && spare-- <= 0))
      continue;
    if (word == words.end())
      throw usage_error(chosen, one.name + " is missing");
    values[one.name] = {*word++};
  }
  if (word != words.end())
    throw usage_error(chosen, in_quotes(*word) + " is one word too many");
}

/// Takes the words that are a script's own from `words`, and returns them after its name.
std::vector<std::string> take_script(const command& chosen, std::vector<std::string>& words) {
  const auto all = parameters_of(chosen);
  const auto takes_value = [&](const std::string& word) {
    return std::ranges::any_of(all,
                               [&](auto& one) { return one.name == word && !one.value.empty(); });
  };
  size_t at = 1;
  while (at < words.size() && words[at].starts_with('-'))
    at += takes_value(words[at]) ? 2 : 1;
  if (at >= words.size() || !words[at].ends_with(".py") ||
      std::ranges::none_of(all, &parameter::may_be_script))
    return {};
  std::vector script(words.begin() + static_cast<ptrdiff_t>(at), words.end());
  words.resize(at + 1);
  return script;
}

/// Returns nothing if help was asked for.
std::optional<invocation> parse(const command& chosen, std::vector<std::string> words) {
  if (chosen.parse != nullptr)
    return chosen.parse(words);
  auto script = take_script(chosen, words);
  CLI::App app;
  app.allow_extras();
  app.add_option("operands")->type_size(1)->expected(0, 1000)->allow_extra_args()->take_all();
  std::vector<std::string> names;
  for (const auto& one : parameters_of(chosen)) {
    if (!is_option(one))
      continue;
    names.push_back(one.name);
    if (one.value.empty())
      app.add_flag(one.letter != 0 ? std::string{'-', one.letter, ','} + one.name : one.name)
          ->disable_flag_override();
    else
      app.add_option(one.name)->type_name(one.value)->expected(1)->take_all();
  }
  try {
    app.parse(std::vector(words.rbegin(), words.rend() - 1));
  } catch (const CLI::CallForHelp&) {
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw usage_error(chosen, error.what());
  }
  for (const auto& word : app.remaining()) {
    const auto name = word.substr(0, word.find('='));
    if (word != "--")
      throw usage_error(chosen, "unknown option " + in_quotes(name) + did_you_mean(name, names));
  }

  std::map<std::string, std::vector<std::string>> values;
  for (const auto& name : names) {
    for (const auto& value : app[name]->results()) {
      // CLI11 would let `--out --detach` name a folder.
      if (std::ranges::count(names, value.substr(0, value.find('='))) > 0)
        throw usage_error(chosen, name + " needs a value");
      values[name].push_back(value);
    }
  }
  if (!script.empty())
    values["SCRIPT"] = std::move(script);
  assign_operands(chosen, app["operands"]->results(), values);
  return invocation(chosen.name, std::move(values));
}

int dispatch(session& context, const std::vector<std::string>& words) {
  const bool in_console = context.console != nullptr;
  if (words.empty())
    throw input_error("a command is missing, as in \"" + program_name(context) +
                      " run JOB.ini\"; --help lists them");
  if (words[0] == "--version") {
    context.out.line("troupe " TROUPE_VERSION);
  } else if (words[0] != "help" && words[0] != "--help" && words[0] != "-h") {
    const auto& chosen = find_command(words[0], in_console);
    if (const auto given = parse(chosen, words))
      return chosen.perform(context, *given);
    context.out.lines(help_of(chosen, context));
  } else if (words.size() > 1) {
    context.out.lines(help_of(find_command(words[1], in_console), context));
  } else {
    context.out.lines(in_console ? console_overview(context.out.wrap_width())
                                 : overview_for(context));
  }
  return exit_done;
}

} // namespace

bool is_option(const parameter& one) {
  return one.name.starts_with("--");
}

std::vector<parameter> parameters_of(const command& chosen) {
  auto all = chosen.parameters;
  if (chosen.parse != nullptr)
    return all;
  all.push_back({"--supervisor", "HOST:PORT", "the cluster to talk to (or TROUPE_SUPERVISOR)"});
  all.push_back({"--config-file", "FILE", "the cluster's settings"});
  return all;
}

std::string invocation::text(const std::string& name) const {
  return has(name) ? values_.at(name).back() : "";
}

std::vector<std::string> invocation::all(const std::string& name) const {
  return has(name) ? values_.at(name) : std::vector<std::string>();
}

int64_t invocation::integer(const std::string& name, int64_t min, int64_t max) const {
  return as_integer({.key = name, .value = text(name), .origin = command_name_}, min, max);
}

int execute(session& context, const std::vector<std::string>& words) {
  return exit_status_of(context.out, [&] { return dispatch(context, words); });
}

int exit_status_for(const std::exception& error) {
  if (dynamic_cast<const call_stopped*>(&error) != nullptr)
    return exit_cancelled;
  return dynamic_cast<const input_error*>(&error) != nullptr ? exit_bad_input : exit_failed;
}

int exit_status_of(screen& out, const std::function<int()>& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    out.error(error.what());
    return exit_status_for(error);
  }
}

} // namespace troupe
