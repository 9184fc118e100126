#pragma once

#include <map>
#include <string>
#include <vector>

namespace troupe {

/// The script of a Python job, with all that a worker needs to run it as `troupe run` would have.
struct python_program {
  std::string interpreter; ///< Empty if the job is not a Python job.
  std::string folder;
  std::vector<std::string> arguments; ///< The script as it was typed, and the words after it.
  std::map<std::string, std::string> environment;
  /// The script and the modules beside it as they were at the start, by their real paths.
  std::map<std::string, std::string> sources;
  std::string script; ///< Its key in `sources`.
  bool standby = false;

  bool exists() const { return !interpreter.empty(); }
};

} // namespace troupe
