#pragma once

#include "actors/state/python_agreement.hpp"
#include "model/exchange/state_transfer.hpp"

namespace troupe {

/// The members of one generation of a Python job, as one of them sees it.
///
/// The holders run the script's operations among themselves. The others wait for the script to come
/// to a point at which they can join. Calls throw as `communicator::wait` does.
class python_peers {
public:
  /// Agrees with the other members of `world`, which is connected.
  python_peers(communicator& world, const python_standing& own, worker_id thrower);

  const python_agreement& agreed() const { return agreed_; }
  bool holds() const { return std::ranges::count(agreed_.holders, world_.rank()) > 0; }
  bool is_outdated() const { return std::ranges::count(agreed_.outdated, world_.rank()) > 0; }

  /// Connects the holders, if there are others.
  void connect_holders();

  /// This member's place among the holders.
  int rank() const;
  int size() const { return static_cast<int>(agreed_.holders.size()); }

  /// Null if there is only one holder.
  communicator* holders() const { return holders_; }

  /// The rank, among the holders, of the one that acts for all: the leader, if that is one of them.
  int speaker() const;

  /// The next point at which anyone waits to join.
  join_point next_joiners() const;

  /// Hands the speaker's state to those that wait there, which are holders afterwards. All members
  /// call it. Those that join get its metadata.
  text_map admit(const named_state& own, const state_receiver& receiver);

private:
  communicator& world_;
  std::vector<python_standing> members_;
  python_agreement agreed_;
  communicator* holders_ = nullptr;
  int branches_ = 0;
};

} // namespace troupe
