#pragma once

#include "base/unique_fd.hpp"
#include "net/endpoint.hpp"

#include <filesystem>

namespace troupe {

/// A file that all nodes share. Whoever has locked it hosts the supervisor, and writes there where.
class meeting_file {
public:
  /// Throws `input_error` if it cannot be made.
  explicit meeting_file(std::filesystem::path path);

  /// Returns whether this process holds the lock, which it then keeps.
  bool claim() const;
  void announce(const endpoint& supervisor) const;

  /// It may be that of an earlier job. Throws `gate_error` if there is none yet.
  endpoint announced() const;

private:
  std::filesystem::path path_;
  unique_fd file_;
};

} // namespace troupe
