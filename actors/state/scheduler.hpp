#pragma once

#include "actors/state/pool.hpp"

namespace troupe {

/// What one job wants of the pool.
struct claim {
  job_id job = 0;
  demand needs;
  int least = 1;     ///< With fewer workers it cannot train.
  int64_t asked = 0; ///< How many more it has asked for.
  bool has_run = false;
  bool about_to_ask = false; ///< It has just lost a worker, and may not know yet.
  bool may_yield = false;    ///< It has had too few workers for so long that others may go first.
};

struct schedule {
  std::map<job_id, std::vector<pool::grant>> grants;
  /// Jobs that are to save their state and give up their workers, so that another can train.
  std::vector<job_id> yielding;
  bool holds_back = false; ///< What is left is kept for a job that is about to ask.
};

/// Lends workers to the jobs: first to those that have some, then to those that have run, and
/// otherwise in the order of their submission. A job gets none unless it can then train, so one
/// that cannot fit holds nothing and blocks nobody. Pure.
schedule share_out(pool& workers, std::vector<claim> claims);

} // namespace troupe
