#pragma once

#include "actors/state/status.hpp"

#include <span>

namespace troupe {

// A Python job's workers run one script, whose exchanges are numbered **operations**. A regroup
// finds them in the middle of it, so a new generation starts by agreeing on where all are.

/// Where a script can be given the state, or can hand it over.
enum class join_point : int64_t {
  none,
  boundary,   ///< Between two steps, or in `Job()`.
  inner_loop, ///< In a step, before its first inner loop. A newcomer that has rehearsed waits here.
};

/// The leader of a job whose next leader must be a new process.
inline constexpr worker_id vacant_lead = -1;

/// What one member tells the others as a generation forms.
struct python_standing {
  worker_id worker = 0;
  int64_t operations = -1; ///< How many it has committed; -1 without the state.
  int64_t prepared = 0;    ///< Whether it has the result of the next, and has lost only the vote.
  join_point waits_at = join_point::none;
  int64_t place = 0;   ///< Tells that point from others.
  int64_t started = 0; ///< Whether it has left `Job()`.
  worker_id leader = 0;
  int64_t leader_was_promoted = 0; ///< Whether that leader began to lead after its `Job()`.
};

/// What all members conclude.
struct python_agreement {
  std::vector<int> holders;          ///< Their ranks. If nobody has the state, one founds it.
  std::map<int, join_point> joiners; ///< By rank.
  std::vector<int> outdated;         ///< These can never catch up, and must end.
  int64_t operations = 0;            ///< A holder with fewer commits what it has prepared.
  bool at_one_point = false;         ///< Whether the holders can hand the state over at once.
  worker_id leader = 0;
  bool leader_was_promoted = false;
};

/// `members` are by rank. `thrower` is the latest worker that was lost to an exception. Pure.
python_agreement agree(std::span<const python_standing> members, worker_id thrower);

} // namespace troupe
