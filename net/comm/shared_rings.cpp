#include "config/errors.hpp"
#include "net/comm/doorbell.hpp"
#include "net/comm/host_channels.hpp"
#include "net/comm/memory_handover.hpp"

#include <c10/util/SmallVector.h>

#include <bit>
#include <optional>
#include <sys/eventfd.h>

namespace troupe {
namespace {

/// One direction of one channel between two members. Its bytes follow it.
struct ring {
  alignas(shared_line_bytes) std::atomic<uint64_t> written;
  alignas(shared_line_bytes) std::atomic<uint64_t> read;
  doorbell for_sender;
  doorbell for_receiver;

  std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }
};

/// Each ring has one writer and one reader, and no lock. So a member that dies or freezes leaves
/// the others waiting, and no worse.
class shared_rings final : public host_channels {
public:
  explicit shared_rings(const communicator_options& options)
      : rank_(options.rank), size_(options.size), spin_(options.spare_cores),
        capacity_(std::max(std::bit_floor(member_bytes / options.size), least_capacity)),
        stop_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), cut_(options.size) {
    if (!stop_)
      throw_errno("cannot open an event descriptor");
  }

  void connect(const std::shared_ptr<rendezvous>& keys) override {
    const auto bytes = ring_offset(2, 0, 0);
    const auto memory = share_memory(*keys, rank_, size_, bytes, stop_.get());
    const std::lock_guard lock(mutex_);
    memory_.emplace(memory.get(), bytes);
  }

  void exchange(channel on, std::span<const byte_transfer> transfers) override {
    invariant(on != channel::replies, "shared memory needs no replies");
    c10::SmallVector<byte_transfer, 8> left(transfers.begin(), transfers.end());
    const auto done = [](const byte_transfer& each) { return each.bytes.empty(); };
    const auto can_move = [&](const byte_transfer& each) {
      return !done(each) && (ready_bytes(on, each) > 0 || cut_[each.peer]);
    };
    for (;;) {
      if (interrupted_)
        throw interrupted();
      advance(on, left);
      const auto* first = std::ranges::find_if_not(left, done);
      if (first == left.end())
        return;
      const auto wakes = [&] { return interrupted_ || std::ranges::any_of(left, can_move); };
      if (!wakes())
        bell(on, rank_, first->peer, first->sends).wait(spin_, wakes);
    }
  }

  bool has_room(int peer, size_t bytes) const override {
    return ready_bytes(channel::messages, {peer, true}) >= bytes;
  }

  void cut(int peer) override {
    cut_[peer] = true;
    wake_all();
  }

  void interrupt() override {
    interrupted_ = true;
    const std::lock_guard lock(mutex_);
    if (stop_)
      ::eventfd_write(stop_.get(), 1);
    ring_own_bells();
  }

  void close() override {
    const std::lock_guard lock(mutex_);
    memory_.reset();
    stop_.reset();
  }

private:
  /// What one member's rings of one channel hold together. Pages count only once they are used.
  static constexpr size_t member_bytes = size_t{1} << 20;
  static constexpr size_t least_capacity = size_t{16} << 10;

  /// The rings follow a doorbell for each member, at which it waits in collectives.
  size_t ring_offset(size_t channel_index, int from, int to) const {
    const auto size = static_cast<size_t>(size_);
    return size * sizeof(doorbell) +
           ((channel_index * size + from) * size + to) * (sizeof(ring) + capacity_);
  }

  ring& ring_of(channel on, int member, int peer, bool sends) const {
    const auto offset =
        ring_offset(static_cast<size_t>(on), sends ? member : peer, sends ? peer : member);
    return *reinterpret_cast<ring*>(memory_->base() + offset);
  }

  /// Where `member` waits for `peer`.
  doorbell& bell(channel on, int member, int peer, bool sends) const {
    if (on == channel::collectives)
      return reinterpret_cast<doorbell*>(memory_->base())[member];
    auto& shared = ring_of(on, member, peer, sends);
    return sends ? shared.for_sender : shared.for_receiver;
  }

  size_t ready_bytes(channel on, const byte_transfer& wanted) const {
    const auto& shared = ring_of(on, rank_, wanted.peer, wanted.sends);
    const auto filled = shared.written.load() - shared.read.load();
    return wanted.sends ? capacity_ - filled : filled;
  }

  /// Moves a piece of each transfer. One that follows another on its ring waits for that.
  void advance(channel on, std::span<byte_transfer> left) {
    const byte_transfer* unfinished = nullptr;
    for (auto& each : left) {
      if (each.bytes.empty() || (unfinished != nullptr && unfinished->peer == each.peer &&
                                 unfinished->sends == each.sends))
        continue;
      const bool was_cut = cut_[each.peer];
      if (move_piece(on, each) == 0 && was_cut)
        throw interrupted();
      if (!each.bytes.empty())
        unfinished = &each;
      // A label and a small tensor wake the peer once.
      const auto* next = &each + 1;
      if (!each.bytes.empty() || next == left.data() + left.size() || next->bytes.empty() ||
          next->peer != each.peer || next->sends != each.sends)
        bell(on, each.peer, rank_, !each.sends).ring();
    }
  }

  /// A quarter of the ring at most, so that the peer can work on one piece while the next is made.
  size_t move_piece(channel on, byte_transfer& each) const {
    auto& shared = ring_of(on, rank_, each.peer, each.sends);
    auto& position = each.sends ? shared.written : shared.read;
    const auto from = position.load(std::memory_order_relaxed);
    const auto start = from & (capacity_ - 1);
    const auto count =
        std::min({each.bytes.size(), ready_bytes(on, each), capacity_ - start, capacity_ / 4});
    if (each.sends)
      std::copy_n(each.bytes.data(), count, shared.bytes() + start);
    else
      std::copy_n(shared.bytes() + start, count, each.bytes.data());
    position.store(from + count);
    each.bytes = each.bytes.subspan(count);
    return count;
  }

  void wake_all() {
    const std::lock_guard lock(mutex_);
    ring_own_bells();
  }

  void ring_own_bells() const {
    if (!memory_)
      return;
    bell(channel::collectives, rank_, rank_, false).ring();
    for (int peer = 0; peer < size_; ++peer)
      for (const bool sends : {false, true})
        bell(channel::messages, rank_, peer, sends).ring();
  }

  int rank_;
  int size_;
  bool spin_;
  size_t capacity_;
  std::mutex mutex_; ///< Held to change the next two, and by `cut` and `interrupt` to use them.
  unique_fd stop_;
  std::optional<shared_mapping> memory_;
  std::vector<std::atomic<bool>> cut_;
  std::atomic<bool> interrupted_ = false;
};

} // namespace

std::unique_ptr<host_channels> make_shared_rings(const communicator_options& options) {
  return std::make_unique<shared_rings>(options);
}

} // namespace troupe
