#pragma once

#include "base/unique_fd.hpp"

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// A hold on one process that can never come to mean another, as a pid can.
class process_handle {
public:
  /// If there is no such process, it counts as ended.
  explicit process_handle(int pid);

  void signal(int number) const;

  /// Returns whether it has ended, after waiting for that up to `patience`.
  bool ends_within(std::chrono::milliseconds patience) const;

private:
  unique_fd fd_;
};

/// What a program left.
struct program_result {
  std::optional<int> status; ///< None if it was killed for taking too long.
  std::string out;
  std::string err;
};

/// Runs a program on `input` until it ends, and keeps the end of what it prints.
program_result run_to_end(const std::vector<std::string>& command, const std::string& input,
                          std::chrono::milliseconds patience);

/// What a file holds from `offset` on, but no more than its last 64 KiB.
std::string read_tail(int file, int64_t offset = 0);

} // namespace troupe
