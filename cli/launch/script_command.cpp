#include "cli/launch/script_command.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "cli/session/users_setup.hpp"

#include <filesystem>
#include <unistd.h>

namespace troupe {
namespace {

constexpr const char* standby_source =
#include "standby_source.inc"
    ;

bool runs_module(const invocation& given) {
  return given.has("--module") && !given.has("--run-path");
}

bool runs_python(const invocation& given) {
  return !given.has("--no-python") || given.has("--run-path");
}

} // namespace

std::vector<std::string> script_command(const invocation& given) {
  const auto script = given.text("SCRIPT");
  if (!runs_python(given) && runs_module(given))
    throw input_error("--no-python and --module exclude each other");
  std::vector<std::string> command;
  if (runs_python(given)) {
    command = {users_python(), "-u", runs_module(given) ? "-m" : "--", script};
    if (!runs_module(given) && ::access(script.c_str(), R_OK) != 0)
      throw input_error("cannot read the script " + printable(script) + ": " +
                        std::generic_category().message(errno));
    // A wrapper in PYTHON_EXEC may not know that word.
    if (!script.starts_with('-'))
      std::erase(command, "--");
  } else {
    command = {find_program(script, "; it must be an executable file")};
  }
  for (auto& argument : given.all("ARGS"))
    command.push_back(std::move(argument));
  return command;
}

std::vector<std::string> waiting_command(const invocation& given, bool uses_torch) {
  const auto script = given.text("SCRIPT");
  const bool is_source = std::filesystem::is_regular_file(script) && !script.ends_with(".pyc") &&
                         !script.ends_with(".pyz") && !script.ends_with(".zip");
  if (!uses_torch || !runs_python(given) || (!runs_module(given) && !is_source))
    throw input_error(std::string(given.has("--standby") ? "--standby" : "--init-method") +
                      " needs a Python source file or module, and the torch back end");
  std::vector<std::string> command = {
      script_command(given).front(),          "-u",  "-c", standby_source,
      runs_module(given) ? "module" : "file", script};
  for (auto& argument : given.all("ARGS"))
    command.push_back(std::move(argument));
  return command;
}

} // namespace troupe
