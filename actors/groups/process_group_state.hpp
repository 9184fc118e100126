#pragma once

#include "actors/groups/remote_worker.hpp"

namespace troupe::detail {

/// A process group, as its driver knows it. The members themselves meet and are fenced at the
/// coordinator of worlds. It is used under a `group_lock`.
class process_group_state {
public:
  /// The first reason stays. The caller holds a reference, since the members drop theirs.
  void end(const std::string& why) {
    if (ended)
      return;
    ended = why;
    for (const auto& each : members) {
      each->tell(signal_kind::end_world, number, share(why));
      each->world.reset();
    }
  }

  uint64_t number = 0;
  worker_list members; ///< In the order of their ranks.
  backend kind = backend::shared_memory;
  std::vector<worker_ranks> ranks_by_list;
  std::optional<std::string> ended;
  bool shut_down = false;
};

} // namespace troupe::detail
