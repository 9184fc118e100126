#include "cli/session/users_setup.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <filesystem>
#include <set>
#include <sstream>
#include <unistd.h>

namespace troupe {
namespace {

bool is_program(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
}

/// Whether a variable describes the machine or the login, and not the user's software.
bool stays_here(std::string_view name) {
  for (const auto* start : {"TROUPE_", "SLURM", "SSH_", "XDG_", "DBUS_", "KUBERNETES_"})
    if (name.starts_with(start))
      return true;
  return std::set<std::string_view>{"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "DISPLAY",
                                    "HOSTNAME", "TMPDIR"}
      .contains(name);
}

} // namespace

std::string find_program(const std::string& name, const std::string& advice) {
  const bool is_path = name.find('/') != std::string::npos;
  if (is_path && is_program(name))
    return name;
  const char* search = std::getenv("PATH");
  std::istringstream folders(search != nullptr && !is_path ? search : "");
  for (std::string folder; std::getline(folders, folder, ':');)
    if (const auto path = std::filesystem::path(folder.empty() ? "." : folder) / name;
        is_program(path))
      return path;
  throw input_error("found no program " + in_quotes(name) + (is_path ? "" : " on PATH") + advice);
}

std::string users_python() {
  const char* python = std::getenv("PYTHON_EXEC");
  return find_program(python != nullptr && *python != 0 ? python : "python3",
                      "; name your Python in PYTHON_EXEC");
}

std::map<std::string, std::string> users_environment() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    if (const auto equals = text.find('=');
        equals != text.npos && !stays_here(text.substr(0, equals)))
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

} // namespace troupe
