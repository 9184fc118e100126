#include "net/comm/shared_board.hpp"

#include "net/comm/host_operation.hpp"
#include "net/unique_fd.hpp"

#include <array>
#include <chrono>
#include <climits>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace troupe {
namespace {

// Long enough to cover the usual skew between members, which sleeping and waking would add to.
constexpr std::chrono::microseconds spin_limit{300};

// Two cache lines, since processors fetch them in pairs.
constexpr size_t line_bytes = 128;

static_assert(std::atomic<uint64_t>::is_always_lock_free);

void relax_processor() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Not std::atomic::wait, which works within one process only.
void futex(std::atomic<uint32_t>& word, int operation, uint32_t value) {
  ::syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

} // namespace

struct alignas(line_bytes) shared_board::doorbell {
  std::atomic<uint32_t> rings;
  std::atomic<uint32_t> sleepers; ///< Left too high by a dead member, it only costs a system call.
};

struct alignas(line_bytes) shared_board::member_state {
  std::atomic<uint64_t> round;
  std::array<uint64_t, 2> signatures;
};

size_t shared_board::header_bytes(int size) {
  constexpr size_t page_bytes = 4096;
  return ((1 + static_cast<size_t>(size)) * line_bytes / page_bytes + 1) * page_bytes;
}

size_t shared_board::bytes_for(int size) {
  return header_bytes(size) + 2 * box_bytes * static_cast<size_t>(size);
}

shared_board::shared_board(int memory, int rank, int size, bool spin)
    : base_(static_cast<std::byte*>(
          ::mmap(nullptr, bytes_for(size), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0))),
      rank_(rank), size_(size), spin_(spin) {
  if (base_ == MAP_FAILED)
    throw_errno("cannot map shared memory");
}

shared_board::~shared_board() {
  ::munmap(base_, bytes_for(size_));
}

shared_board::doorbell& shared_board::bell() const {
  return *reinterpret_cast<doorbell*>(base_);
}

shared_board::member_state& shared_board::state(int member) const {
  return reinterpret_cast<member_state*>(base_ + sizeof(doorbell))[member];
}

std::byte* shared_board::box(int member, uint64_t round) const {
  return base_ + header_bytes(size_) + (2 * static_cast<size_t>(member) + round % 2) * box_bytes;
}

bool shared_board::all_arrived() const {
  for (int member = 0; member < size_; ++member)
    if (state(member).round.load() < round_)
      return false;
  return true;
}

bool shared_board::spin_until_all_arrived() const {
  const auto deadline = std::chrono::steady_clock::now() + spin_limit;
  do {
    for (int i = 0; i < 32; ++i) {
      relax_processor();
      if (all_arrived())
        return true;
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// No wake-up is lost: a sleeper counts itself and then looks at the rounds, the last member to
// arrive writes its round and then looks at the count, and all four are sequentially consistent.
void shared_board::sleep_until_all_arrived() {
  ++bell().sleepers;
  for (;;) {
    const auto rings = bell().rings.load();
    if (all_arrived() || interrupted_)
      break;
    futex(bell().rings, FUTEX_WAIT, rings);
  }
  --bell().sleepers;
}

void shared_board::ring() const {
  ++bell().rings;
  futex(bell().rings, FUTEX_WAKE, INT_MAX);
}

void shared_board::exchange(uint64_t signature) {
  ++round_;
  state(rank_).signatures[round_ % 2] = signature;
  state(rank_).round.store(round_);
  if (all_arrived()) {
    if (bell().sleepers.load() != 0)
      ring();
  } else if (!spin_ || !spin_until_all_arrived()) {
    sleep_until_all_arrived();
  }
  if (interrupted_)
    throw interrupted();
  for (int member = 0; member < size_; ++member)
    if (state(member).signatures[round_ % 2] != signature)
      throw disagreement(rank_, member);
}

void shared_board::interrupt() {
  interrupted_ = true;
  ring();
}

} // namespace troupe
