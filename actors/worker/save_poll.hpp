#pragma once

#include "net/comm/communicator.hpp"

#include <chrono>

namespace troupe {

/// Lets the members of a generation agree on the steps at which they all save their parts.
class save_poll {
public:
  /// All members call it between any two steps. `is_due` is the same on all, but only one may have
  /// been `asked`. None saves while any is `busy` with its part of an earlier checkpoint.
  bool agrees(communicator& world, int64_t step, bool is_due, bool asked, bool busy);

private:
  using clock = std::chrono::steady_clock;

  int64_t next_step_ = 0;
  int64_t last_step_ = -1;
  clock::time_point last_time_;
};

} // namespace troupe
