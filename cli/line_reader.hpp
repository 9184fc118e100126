#pragma once

#include "base/unique_fd.hpp"

#include <optional>
#include <stop_token>
#include <string>

namespace troupe {

/// Reads standard input a line at a time, in a way that can be interrupted.
class line_reader {
public:
  line_reader();

  /// The next line, which CR or LF ends; nothing at the end of the input, or on `stop`.
  /// Throws `input_error` for a line of more than 64 KiB.
  std::optional<std::string> next(const std::stop_token& stop);

private:
  unique_fd wake_;
  std::string unread_;
};

} // namespace troupe
