#pragma once

#include "actors/state/lease.hpp"

#include <string>
#include <vector>

namespace troupe {

/// How a job ends.
struct verdict {
  job_state state = job_state::completed;
  std::string reason;
  bool bad_input = false;

  bool operator==(const verdict&) const = default;
};

/// What a restarted supervisor must know of a job's membership. The workers tell it the rest.
struct membership_record {
  struct entry {
    lease terms;
    int pid = 0;
    bool may_hold = false; ///< It is in the generation, or holds a step.
    bool leaving = false;
    bool released = false;

    bool operator==(const entry&) const = default;
  };

  int64_t generation = 0;
  int wanted = 0;
  bool intact = false; ///< The generation was meant to train, and has not been fenced.
  bool stopping = false;
  verdict end; ///< If it is stopping.
  std::vector<entry> members;

  bool operator==(const membership_record&) const = default;
};

} // namespace troupe
