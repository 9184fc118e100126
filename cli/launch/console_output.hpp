#pragma once

#include "actors/state/output_store.hpp"
#include "cli/display/line_joiner.hpp"

namespace troupe {

/// Prints workers' output on this process's streams, byte for byte. Output that nobody reads any
/// more is dropped: it must not end a job.
class console_output {
public:
  console_output() = default;
  console_output(const console_output&) = delete;
  console_output& operator=(const console_output&) = delete;

  /// Ends the prefixed lines that are open.
  ~console_output();

  void print(const output_chunk& chunk);

private:
  /// By rank and whether it is standard error, with the prefix.
  std::map<std::pair<int, bool>, std::pair<line_joiner, std::string>> streams_;
};

/// A line of troupe's own, on standard error.
void say(const std::string& text);

} // namespace troupe
