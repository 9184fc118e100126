#pragma once

#include "net/comm/doorbell.hpp"
#include "net/comm/memory_handover.hpp"

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace troupe {

/// One member's view of the memory that a generation shares.
///
/// Members go through numbered rounds. In each, a member fills its outbox, calls `exchange`, and
/// reads the others' inboxes. Every member has two buffers and uses them in turn, so one barrier a
/// round is enough: whoever refills a buffer has seen all the others enter the round after its last
/// use. There is no lock, so a member that dies or freezes leaves the others waiting and no worse.
class shared_board {
public:
  /// The size of one outbox.
  static constexpr size_t box_bytes = size_t{1} << 20;

  /// The memory that `size` members need.
  static size_t bytes_for(int size);

  /// Maps `memory`, which starts out zeroed.
  shared_board(int memory, int rank, int size, bool spin);

  /// What this member will publish in the next `exchange`.
  std::byte* outbox() const { return box(rank_, round_ + 1); }

  /// What `member` published in the last `exchange`.
  const std::byte* inbox(int member) const { return box(member, round_); }

  /// Publishes the outbox and waits for everyone else's. Throws `interrupted` on `interrupt`, and
  /// `communication_error` if a member gave another `signature`.
  void exchange(uint64_t signature);

  /// Ends this member's present and future waits. Any thread.
  void interrupt();

private:
  struct member_state;

  static size_t header_bytes(int size);
  doorbell& bell() const;
  member_state& state(int member) const;
  std::byte* box(int member, uint64_t round) const;
  bool all_arrived() const;

  shared_mapping memory_;
  int rank_;
  int size_;
  bool spin_;
  uint64_t round_ = 0;
  std::atomic<bool> interrupted_ = false;
};

} // namespace troupe
