#pragma once

#include "base/trace_span.hpp"

#include <filesystem>
#include <fstream>
#include <set>
#include <vector>

namespace troupe {

/// A timeline in Chrome's trace format, with a row for each rank. The first spans replace any older
/// file, and it is whole JSON after each `add`.
class trace_file {
public:
  explicit trace_file(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  bool begun() const { return !ranks_.empty(); }

  /// Throws `std::runtime_error` once, if the file is full or cannot be written, and then adds
  /// nothing more.
  void add(int rank, const std::vector<trace_span>& spans);

private:
  std::string events_of(int rank, const std::vector<trace_span>& spans);

  std::filesystem::path path_;
  std::ofstream file_;
  std::set<int> ranks_;
  int64_t origin_ns_ = 0;
  size_t bytes_ = 0; ///< Up to the closing bracket.
  bool given_up_ = false;
};

} // namespace troupe
