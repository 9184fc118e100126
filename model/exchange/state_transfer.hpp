#pragma once

#include "model/exchange/dealing.hpp"
#include "model/files/safetensors.hpp"
#include "net/comm/communicator.hpp"

namespace troupe {

/// Bytes that go from one member to some others.
struct byte_move {
  int root = 0;
  std::vector<int> receivers; ///< Ascending.
  size_t bytes = 0;
  buffer data; ///< Only on those members.
};

/// Gives a member room for bytes that it may have to pass on.
using scratch_maker = std::function<buffer(size_t bytes)>;

/// All members make the same moves. If it throws, the receivers have junk until `world` is closed.
void move_bytes(communicator& world, const std::vector<byte_move>& moves,
                const scratch_maker& scratch);

/// Named tensors and text, as holders hand them to others.
struct named_state {
  text_map metadata;
  std::vector<safetensors_entry> entries;
  std::vector<buffer> buffers;   ///< The bytes of each entry.
  size_t common = 0;             ///< So many of the first entries are the same on all holders.
  std::vector<uint64_t> digests; ///< Of the first entries, if those that want them may have them.
};

/// Where a member puts what arrives.
struct state_receiver {
  /// The memory for an entry. It is empty on a member that does not want the state.
  std::function<buffer(const safetensors_entry&)> place;
  scratch_maker scratch;
  /// The digest of what it has in an entry's place. If all have the right one, it is not placed.
  std::function<uint64_t(const safetensors_entry&)> digest;
};

/// Sends `source`'s `own` state to the members that want it, and returns its metadata there. Other
/// holders that give theirs share the sending. All members call this. Throws as `move_bytes` does.
text_map transfer_state(communicator& world, int source, const named_state& own,
                        const state_receiver& receiver);

/// Every member's hand, by rank.
std::vector<hand> gather_hands(communicator& world, const hand& own);

/// Every member's `text`, by rank.
std::vector<std::string> gather_texts(communicator& world, const std::string& text);

/// Throws one and the same `input_error` on all members unless they all have `source`'s identity.
void require_same_identity(communicator& world, int source, const std::string& identity);

} // namespace troupe
