#include "net/comm/back_ends.hpp"
#include "net/comm/fold.hpp"
#include "net/comm/memory_handover.hpp"
#include "net/comm/shared_board.hpp"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <mutex>
#include <span>
#include <sys/eventfd.h>
#include <vector>

namespace troupe {
namespace {

using byte_span = std::span<std::byte>;

// Below this, reading every member's whole tensor costs less than a second barrier.
constexpr size_t small_exchange_bytes = size_t{128} << 10;

constexpr size_t segment_alignment = 128;

byte_span host_bytes(const at::Tensor& tensor) {
  if (!tensor.is_cpu())
    throw std::invalid_argument("the shared-memory back end takes CPU tensors only");
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

/// The part of `all` that lies in the `index`th stretch of `length` bytes; it may be empty.
byte_span stretch(byte_span all, size_t index, size_t length) {
  const auto start = std::min(index * length, all.size());
  return all.subspan(start, std::min(length, all.size() - start));
}

/// How many stretches cover `all`. An empty tensor takes one too, so that a mismatch shows.
size_t stretches(byte_span all, size_t length) {
  return std::max<size_t>(1, (all.size() + length - 1) / length);
}

/// Everything that members must agree on. `operation` is 0 or 1 to reduce, and 2 + a root.
uint64_t signature_of(const at::Tensor& tensor, int operation) {
  return (uint64_t{tensor.nbytes()} << 20) ^ (static_cast<uint64_t>(operation) << 8) ^
         static_cast<uint64_t>(tensor.scalar_type());
}

/// Does each operation at once, on the calling thread, through a `shared_board`.
class shared_memory_communicator final : public communicator {
public:
  explicit shared_memory_communicator(const communicator_options& options)
      : communicator(options), spin_(options.spare_cores), inputs_(options.size) {}

  bool overlaps() const override { return false; }

  void close() override {
    std::unique_ptr<shared_board> unmapped_after_unlocking;
    const std::lock_guard lock(mutex_);
    unmapped_after_unlocking = std::move(board_);
    stop_.reset();
  }

private:
  void do_connect(const std::shared_ptr<rendezvous>& keys) override {
    publish(stop_, unique_fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
    if (!stop_)
      throw_errno("cannot open an event descriptor");
    const auto memory =
        share_memory(*keys, rank(), size(), shared_board::bytes_for(size()), stop_.get());
    publish(board_, std::make_unique<shared_board>(memory.get(), rank(), size(), spin_));
    board_->exchange(0);
  }

  /// Sets a member that `do_abort` uses, and catches an abort that came too early to see it.
  template <class T>
  void publish(T& member, T value) {
    const std::lock_guard lock(mutex_);
    member = std::move(value);
    if (fenced())
      throw interrupted();
  }

  void do_abort() override {
    const std::lock_guard lock(mutex_);
    if (stop_)
      ::eventfd_write(stop_.get(), 1);
    if (board_)
      board_->interrupt();
  }

  void do_all_reduce(const at::Tensor& tensor, reduction how) override {
    const auto data = host_bytes(tensor);
    const auto signature = signature_of(tensor, static_cast<int>(how));
    const fold_task task{.type = tensor.scalar_type(), .how = how, .inputs = inputs_};
    if (size() == 2 || data.size() * inputs_.size() <= small_exchange_bytes)
      reduce_everywhere(data, task, signature);
    else
      reduce_in_segments(data, task, signature);
  }

  /// Every member combines everything, in the order of ranks: one barrier for each chunk.
  void reduce_everywhere(byte_span data, const fold_task& task, uint64_t signature) {
    for (size_t index = 0; index < stretches(data, shared_board::box_bytes); ++index) {
      const auto chunk = stretch(data, index, shared_board::box_bytes);
      std::ranges::copy(chunk, board_->outbox());
      board_->exchange(signature);
      fold_inboxes(task, chunk, 0, nullptr);
    }
  }

  /// Each member combines one segment of a chunk, and the others copy it. A box has a lane for each
  /// member. The owner's lane carries its result for the chunk before, and the others carry its
  /// input for this one, so that N chunks take N + 1 barriers.
  void reduce_in_segments(byte_span data, const fold_task& task, uint64_t signature) {
    const auto members = inputs_.size();
    const auto self = static_cast<size_t>(rank());
    const auto lane = shared_board::box_bytes / members / segment_alignment * segment_alignment;
    const auto segment = [&](size_t index, size_t member) {
      const auto chunk = stretch(data, index, lane * members);
      return stretch(chunk, member,
                     stretches(chunk, members * segment_alignment) * segment_alignment);
    };
    const auto chunks = stretches(data, lane * members);
    for (size_t index = 0; index <= chunks; ++index) {
      for (size_t member = 0; member < members; ++member)
        if (member != self)
          std::ranges::copy(segment(index, member), board_->outbox() + member * lane);
      board_->exchange(signature);
      fold_inboxes(task, segment(index, self), self * lane, board_->outbox() + self * lane);
      for (size_t member = 0; index > 0 && member < members; ++member)
        if (member != self)
          receive(segment(index - 1, member), static_cast<int>(member), member * lane);
    }
  }

  /// Combines `own` with what lies at `offset` in the other members' inboxes.
  void fold_inboxes(fold_task task, byte_span own, size_t offset, std::byte* copy) {
    for (int member = 0; member < size(); ++member)
      inputs_[member] = member == rank() ? own.data() : board_->inbox(member) + offset;
    task.output = own.data();
    task.copy = copy;
    task.bytes = own.size();
    fold(task);
  }

  void receive(byte_span target, int member, size_t offset) {
    std::copy_n(board_->inbox(member) + offset, target.size(), target.data());
  }

  void do_broadcast(const at::Tensor& tensor, int root) override {
    const auto data = host_bytes(tensor);
    for (size_t index = 0; index < stretches(data, shared_board::box_bytes); ++index) {
      const auto chunk = stretch(data, index, shared_board::box_bytes);
      if (rank() == root)
        std::ranges::copy(chunk, board_->outbox());
      board_->exchange(signature_of(tensor, 2 + root));
      if (rank() != root)
        receive(chunk, root, 0);
    }
  }

  void do_wait() override {}

  bool spin_;
  std::vector<const std::byte*> inputs_;
  std::mutex mutex_; ///< Held to change `stop_` and `board_`, and by other threads to use them.
  unique_fd stop_;
  std::unique_ptr<shared_board> board_;
};

} // namespace

std::shared_ptr<communicator> make_shared_memory_communicator(const communicator_options& options) {
  return std::make_shared<shared_memory_communicator>(options);
}

} // namespace troupe
