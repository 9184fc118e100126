#pragma once

#include <map>
#include <string>

namespace troupe {

// What a script takes along from the shell in which it was named.

/// `name` itself, or its place on `PATH`. Throws `input_error`, which ends with `advice`.
std::string find_program(const std::string& name, const std::string& advice);

/// `PYTHON_EXEC`, or else `python3`. Throws `input_error`.
std::string users_python();

/// This process's variables, without those that describe the machine or the login.
std::map<std::string, std::string> users_environment();

} // namespace troupe
