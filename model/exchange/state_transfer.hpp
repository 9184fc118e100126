#pragma once

#include "model/files/safetensors.hpp"
#include "net/comm/communicator.hpp"

namespace troupe {

/// Named tensors and text, as one worker hands them to others.
struct named_state {
  text_map metadata;
  std::vector<safetensors_entry> entries;
  std::vector<buffer> buffers; ///< The bytes of each entry.
};

/// Where a member puts what arrives.
struct state_receiver {
  /// The memory for an entry. It is empty on a member that does not want the state.
  std::function<buffer(const safetensors_entry&)> place;
  /// Such a member may have to pass bytes on, for which this gives it room.
  std::function<buffer(size_t bytes)> scratch;
};

/// Sends `source`'s `own` state to the members that want it, and returns it there. All members call
/// this. If it throws, the memory that `place` gave holds junk until `world` is closed.
named_state transfer_state(communicator& world, int source, const named_state& own,
                           const state_receiver& receiver);

/// Every member's `text`, by rank.
std::vector<std::string> gather_texts(communicator& world, const std::string& text);

/// Throws one and the same `input_error` on all members unless they all have `source`'s identity.
void require_same_identity(communicator& world, int source, const std::string& identity);

} // namespace troupe
