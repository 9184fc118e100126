#pragma once

#include "cli/display/line_joiner.hpp"

#include <filesystem>
#include <fstream>
#include <vector>

namespace troupe {

/// Adds those lines of a stream that hold one of some texts to a file, which others may share.
class line_filter {
public:
  line_filter(const std::filesystem::path& file, std::vector<std::string> texts, std::string prefix)
      : file_(file, std::ios::app), texts_(std::move(texts)), prefix_(std::move(prefix)) {}

  void add(std::string_view bytes) { keep(joiner_.add(bytes, "")); }
  void finish() { keep(joiner_.finish("")); }

private:
  void keep(std::string_view lines);

  std::ofstream file_;
  std::vector<std::string> texts_;
  std::string prefix_;
  line_joiner joiner_;
};

} // namespace troupe
