#include "net/comm/doorbell.hpp"
#include "net/comm/shared_block.hpp"
#include "net/comm/transport.hpp"

#include <boost/container/small_vector.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <list>
#include <system_error>

namespace troupe {
namespace {

/// What a member shows to the others. A barrier's signature is kept during the next one too, since
/// a slower member may still be reading it.
struct member_state {
  alignas(shared_line_bytes) std::atomic<uint64_t> barriers;
  std::array<uint64_t, 2> signatures;
  doorbell in_collective; ///< Where it waits for the rings of the collectives' channel.
};

/// One direction of one channel between two members. Its bytes follow it.
struct ring {
  alignas(shared_line_bytes) std::atomic<uint64_t> written;
  alignas(shared_line_bytes) std::atomic<uint64_t> read;
  doorbell for_sender;
  doorbell for_receiver;

  std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }
};

/// The memory holds the barrier's doorbell, the members' states, the rings, and then the shared
/// blocks. Each word has one writer, and there is no lock. So a member that dies or freezes leaves
/// the others waiting, and no worse.
class shared_memory_transport final : public transport {
public:
  explicit shared_memory_transport(const communicator_options& options)
      : rank_(options.rank), size_(options.size), channels_(options.channels),
        spin_(options.spare_cores),
        capacity_(std::max(std::bit_floor(member_bytes / size_ / channels_), least_capacity)),
        cut_(options.size) {}

  void connect(const std::shared_ptr<rendezvous>& keys) override {
    file_ = share_memory(*keys, rank_, fixed_bytes());
    mark_private(file_.get());
    if (const std::lock_guard lock(mutex_); !interrupted_)
      memory_ = map_shared(file_.get(), fixed_bytes());
    else
      throw interrupted();
    meet(0); // Rank 0 keeps its descriptor until all have their own.
  }

  void exchange(channel on, std::span<const byte_transfer> transfers,
                std::optional<uint64_t> signature) override {
    boost::container::small_vector<byte_transfer, 8> left(transfers.begin(), transfers.end());
    const auto done = [](const byte_transfer& each) { return each.bytes.empty(); };
    const auto can_move = [&](const byte_transfer& each) {
      return !done(each) && (ready_bytes(on, each) > 0 || cut_[each.peer]);
    };
    for (;;) {
      if (interrupted_)
        throw interrupted();
      advance(on, {left.data(), left.size()});
      // What is small has been sent by now, so the barrier is the only wait for it.
      if (signature)
        require_agreement(*std::exchange(signature, {}));
      const auto first = std::ranges::find_if_not(left, done);
      if (first == left.end())
        return;
      const auto wakes = [&] { return interrupted_ || std::ranges::any_of(left, can_move); };
      if (!wakes())
        bell(on, rank_, first->peer, first->sends).wait(spin_, wakes);
    }
  }

  /// If a limit on its process stops any member, all go on with copies.
  std::shared_ptr<std::byte> allocate_shared(size_t bytes) override {
    require_agreement(bytes);
    std::list<shared_block> made;
    try {
      made.emplace_back(bytes, file_.get(), blocks_.empty() ? fixed_bytes() : blocks_.back().end(),
                        rank_, size_);
    } catch (const std::system_error&) {
      made.clear();
    }
    if (meet(made.size()) || made.empty())
      return nullptr;
    blocks_.remove_if(std::mem_fn(&shared_block::is_unused));
    blocks_.splice(blocks_.end(), made);
    return blocks_.back().lend();
  }

  std::optional<uint64_t> find_shared(std::byte* address,
                                      std::span<std::byte*> counterparts) const override {
    for (const auto& block : blocks_)
      if (const auto place = block.find(address, counterparts))
        return place;
    return std::nullopt;
  }

  bool has_room(int peer, size_t bytes) const override {
    return ready_bytes(channel::messages, {peer, true}) >= bytes;
  }

  void cut(int peer) override {
    cut_[peer] = true;
    const std::lock_guard lock(mutex_);
    ring_own_bells();
  }

  void interrupt() override {
    interrupted_ = true;
    const std::lock_guard lock(mutex_);
    ring_own_bells();
  }

  void close() override {
    blocks_.clear();
    file_.reset();
    const std::lock_guard lock(mutex_);
    memory_.reset();
  }

private:
  /// What one member's rings hold together. Pages count only once they are used.
  static constexpr size_t member_bytes = size_t{2} << 20;
  static constexpr size_t least_capacity = size_t{16} << 10;

  size_t ring_offset(size_t channel_index, int from, int to) const {
    const auto size = static_cast<size_t>(size_);
    return sizeof(doorbell) + size * sizeof(member_state) +
           ((channel_index * size + from) * size + to) * (sizeof(ring) + capacity_);
  }

  /// All but the blocks, up to a boundary of the largest pages that there are.
  size_t fixed_bytes() const { return (ring_offset(channels_, 0, 0) | 0xffffU) + 1; }

  doorbell& barrier_bell() const { return *reinterpret_cast<doorbell*>(memory_.get()); }

  member_state& state(int member) const {
    return reinterpret_cast<member_state*>(&barrier_bell() + 1)[member];
  }

  /// A barrier. Returns a member that has brought another signature, if any has.
  std::optional<int> meet(uint64_t signature) {
    const auto turn = ++barriers_ % 2;
    state(rank_).signatures[turn] = signature;
    state(rank_).barriers.store(barriers_);
    bool missed = false;
    const auto over = [&] {
      bool all_here = true;
      for (int member = 0; member < size_; ++member) {
        const bool was_cut = cut_[member];
        if (state(member).barriers.load() < barriers_) {
          all_here = false;
          missed = missed || was_cut;
        }
      }
      return all_here || missed || interrupted_;
    };
    if (over())
      barrier_bell().ring();
    else
      barrier_bell().wait(spin_, over);
    if (missed || interrupted_)
      throw interrupted();
    for (int member = 0; member < size_; ++member)
      if (state(member).signatures[turn] != signature)
        return member;
    return std::nullopt;
  }

  void require_agreement(uint64_t signature) {
    if (const auto other = meet(signature))
      throw collective_mismatch(rank_, *other);
  }

  ring& ring_of(channel on, int member, int peer, bool sends) const {
    const auto offset =
        ring_offset(static_cast<size_t>(on), sends ? member : peer, sends ? peer : member);
    return *reinterpret_cast<ring*>(memory_.get() + offset);
  }

  /// Where `member` waits for `peer`.
  doorbell& bell(channel on, int member, int peer, bool sends) const {
    if (on == channel::collectives)
      return state(member).in_collective;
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

  void ring_own_bells() const {
    if (!memory_)
      return;
    barrier_bell().ring();
    state(rank_).in_collective.ring();
    for (int peer = 0; channels_ > 1 && peer < size_; ++peer)
      for (const bool sends : {false, true})
        bell(channel::messages, rank_, peer, sends).ring();
  }

  int rank_;
  int size_;
  size_t channels_;
  bool spin_;
  size_t capacity_;
  uint64_t barriers_ = 0;
  unique_fd file_;
  std::list<shared_block> blocks_;
  std::mutex mutex_; ///< Held to change the next, and by `cut` and `interrupt` to use it.
  std::shared_ptr<std::byte> memory_;
  std::vector<std::atomic<bool>> cut_;
  std::atomic<bool> interrupted_ = false;
};

} // namespace

std::unique_ptr<transport> make_shared_memory_transport(const communicator_options& options) {
  return std::make_unique<shared_memory_transport>(options);
}

} // namespace troupe
