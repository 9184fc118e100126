#pragma once

#include "actors/group/remote_worker.hpp"
#include "actors/job/key_board.hpp"

#include <set>

namespace troupe::detail {

/// A process group, as its driver runs it: it passes rendezvous keys on, and when the group ends it
/// fences every member before any aborts. It is used under a `group_lock`.
class process_world {
public:
  /// `members` are in the order of their ranks.
  process_world(worker_list members, backend kind);

  uint64_t number() const { return number_; }
  const worker_list& members() const { return members_; }
  backend kind() const { return kind_; }
  const std::optional<std::string>& ended() const { return ended_; }

  void on(const remote_worker& from, signal_kind kind, std::string bytes);
  void on_lost(const remote_worker& member);

  /// The first reason stays. The caller holds a reference, since the members drop theirs.
  void end(const std::string& why);

  std::vector<worker_ranks> ranks_by_list;

private:
  worker_id rank_of(const remote_worker& member) const;
  void count_fenced(const remote_worker& member);

  uint64_t number_;
  worker_list members_;
  backend kind_;
  key_board keys_;
  std::optional<std::string> ended_;
  std::set<const remote_worker*> unfenced_;
};

} // namespace troupe::detail
