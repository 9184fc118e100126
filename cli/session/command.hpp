#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace troupe {

class screen;
struct session;

inline constexpr int exit_done = 0;
inline constexpr int exit_failed = 1;
inline constexpr int exit_bad_input = 2;
inline constexpr int exit_cancelled = 130;

/// The values on a command line, by the names of their parameters.
class invocation {
public:
  invocation(std::string command_name, std::map<std::string, std::vector<std::string>> values)
      : command_name_(std::move(command_name)), values_(std::move(values)) {}

  bool has(const std::string& name) const { return values_.contains(name); }

  /// The last value, or empty text.
  std::string text(const std::string& name) const;
  std::vector<std::string> all(const std::string& name) const;

  /// Throws `input_error` unless the value is a whole number within the limits.
  int64_t integer(const std::string& name, int64_t min, int64_t max) const;

private:
  std::string command_name_;
  std::map<std::string, std::vector<std::string>> values_;
};

/// An option, if its name starts with `--`; else an operand.
struct parameter {
  std::string name;
  std::string value; ///< What help calls an option's value; empty for a flag.
  std::string help;
  bool optional = false; ///< For an operand. One that is left out gives its word to the next.
  char letter = 0;       ///< A flag's short form.
  /// For an operand. If it is a Python file, it and all words after it are the values of `SCRIPT`.
  bool may_be_script = false;
};

/// One row of the table of commands. To add one, write a file in `commands/` and list it in
/// `commands/table.cpp` and `help.txt`.
struct command {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<parameter> parameters;
  int (*perform)(session&, const invocation&); ///< Returns the exit status, or throws.
  bool in_console = true;
  /// In place of the common parser and its common options. Returns nothing to ask for help.
  std::optional<invocation> (*parse)(const std::vector<std::string>& words) = nullptr;
};

bool is_option(const parameter& one);

/// A command's own parameters, and those that all have.
std::vector<parameter> parameters_of(const command& chosen);

/// Every command, for the command line and the console alike.
std::span<const command> all_commands();

/// Parses and performs the words after `troupe`. It prints any error, and returns the exit status.
int execute(session& context, const std::vector<std::string>& words);

/// `exit_bad_input` for an `input_error`, `exit_cancelled` for `call_stopped`, else `exit_failed`.
int exit_status_for(const std::exception& error);

/// What `work` returns; or, if it throws, the status for that error, which it prints.
int exit_status_of(screen& out, const std::function<int()>& work);

} // namespace troupe
