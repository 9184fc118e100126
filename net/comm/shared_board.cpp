#include "net/comm/shared_board.hpp"

#include "net/comm/host_operation.hpp"

#include <array>

namespace troupe {

struct alignas(shared_line_bytes) shared_board::member_state {
  std::atomic<uint64_t> round;
  std::array<uint64_t, 2> signatures;
};

size_t shared_board::header_bytes(int size) {
  constexpr size_t page_bytes = 65536; // The largest, so that the board ends with a page.
  return ((1 + static_cast<size_t>(size)) * shared_line_bytes / page_bytes + 1) * page_bytes;
}

size_t shared_board::bytes_for(int size) {
  return header_bytes(size) + 2 * box_bytes * static_cast<size_t>(size);
}

shared_board::shared_board(int memory, int rank, int size, bool spin)
    : memory_(memory, bytes_for(size)), rank_(rank), size_(size), spin_(spin) {}

doorbell& shared_board::bell() const {
  return *reinterpret_cast<doorbell*>(memory_.base());
}

shared_board::member_state& shared_board::state(int member) const {
  return reinterpret_cast<member_state*>(memory_.base() + sizeof(doorbell))[member];
}

std::byte* shared_board::box(int member, uint64_t round) const {
  return memory_.base() + header_bytes(size_) +
         (2 * static_cast<size_t>(member) + round % 2) * box_bytes;
}

bool shared_board::all_arrived() const {
  for (int member = 0; member < size_; ++member)
    if (state(member).round.load() < round_)
      return false;
  return true;
}

void shared_board::exchange(uint64_t signature) {
  ++round_;
  state(rank_).signatures[round_ % 2] = signature;
  state(rank_).round.store(round_);
  if (all_arrived())
    bell().ring();
  else
    bell().wait(spin_, [this] { return all_arrived() || interrupted_; });
  if (interrupted_)
    throw interrupted();
  for (int member = 0; member < size_; ++member)
    if (state(member).signatures[round_ % 2] != signature)
      throw disagreement(rank_, member);
}

void shared_board::interrupt() {
  interrupted_ = true;
  bell().ring();
}

} // namespace troupe
