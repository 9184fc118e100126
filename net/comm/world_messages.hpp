#pragma once

#include "net/comm/backend.hpp"

#include <string>
#include <variant>
#include <vector>

namespace troupe {

// What the members of worlds and their coordinator tell each other. A `ticket` is the number that a
// process has made up for one seat in one world.

/// The most members that a world with messages can have: each is connected to all the others.
inline constexpr int max_world_size = 256;

/// How many operations one member has finished with another.
struct operation_counts {
  int64_t sends = 0;
  int64_t receives = 0;
  int64_t collectives = 0;
};

// From a member.

struct world_join {
  uint64_t ticket = 0;
  std::string world;
  int rank = 0;
  int size = 1;
  std::string backend; ///< As `name_of` has it; empty for whichever fits.
  bool has_gpu = false;
  std::string machine;  ///< The same for processes that can share memory.
  uint64_t process = 0; ///< A random number, by which processes take turns at their GPUs.
  std::string who;      ///< Such as "pid 7 on a".
};

struct world_fenced {
  uint64_t ticket = 0;
};

struct world_leave {
  uint64_t ticket = 0;
  std::vector<operation_counts> done; ///< By rank.
};

/// The member needs nothing more of one that has left.
struct world_release {
  uint64_t ticket = 0;
  int rank = 0;
};

// In both directions.

/// A rendezvous key, which the coordinator passes on to all members.
struct world_key {
  uint64_t ticket = 0;
  std::string key;
  std::string value;
};

/// A member asks for the fence with this, and the coordinator orders it.
struct world_fence {
  uint64_t ticket = 0;
  std::string why;
  int suspect = -1;
};

// From the coordinator.

struct world_seated {
  uint64_t ticket = 0;
  std::string refusal; ///< If it is not empty, there is no seat and nothing more follows.
};

struct world_complete {
  uint64_t ticket = 0;
  backend kind = backend::shared_memory;
  link_settings links;
  std::vector<uint64_t> processes; ///< By rank.
};

struct world_departure {
  uint64_t ticket = 0;
  int rank = 0;
  operation_counts done; ///< By the one that has left, with the receiver.
};

/// The last message for a seat.
struct world_abort {
  uint64_t ticket = 0;
  bool all_fenced = true; ///< False if the coordinator was lost before it could see to that.
};

using to_coordinator =
    std::variant<world_join, world_fenced, world_leave, world_release, world_key, world_fence>;
using to_member = std::variant<world_key, world_fence, world_seated, world_complete,
                               world_departure, world_abort>;

} // namespace troupe
