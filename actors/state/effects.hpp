#pragma once

#include "actors/state/protocol.hpp"

#include <string>
#include <variant>
#include <vector>

/// What `membership` asks its owner to do, in order.
namespace troupe::effect {

struct send {
  worker_id to = 0;
  order given;
};

/// Starts a generation: one order for each rank.
struct form {
  std::string reason;
  std::vector<form_order> orders;
};

/// Asks for workers until `total` have been granted since the machine was made.
struct want {
  int64_t total = 0;
  int size = 0; ///< How many the job is to have; 0 once it is ending.
};

/// Returns an idle worker to the cluster.
struct give_back {
  worker_id worker = 0;
};

struct kill {
  worker_id worker = 0;
  bool replace = false;   ///< Whether the cluster should warm another in its place.
  std::string node_fault; ///< Set if a replacement on the same node would fare no better.
  std::string gpu_fault;  ///< The same for its GPU.
};

struct lost {
  member_status who;
  std::string cause;
};

/// Every member of the new generation holds the state.
struct resumed {
  int64_t step = 0;
};

struct paused {
  std::string reason;
};

/// No holder is left, so training goes back to `step`.
struct fell_back {
  int64_t step = 0;
};

/// The last holders have left, and no checkpoint has their step.
struct unsaved {};

/// A checkpoint is given up, since no byte of it has arrived for a long time.
struct save_stalled {};

struct ended {};

} // namespace troupe::effect

namespace troupe {

using effects = std::vector<
    std::variant<effect::send, effect::form, effect::want, effect::give_back, effect::kill,
                 effect::lost, effect::resumed, effect::paused, effect::fell_back, effect::unsaved,
                 effect::save_stalled, effect::ended>>;

} // namespace troupe
