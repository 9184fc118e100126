#include "net/comm/back_ends.hpp"
#include "net/comm/exposed_storage.hpp"
#include "net/comm/fold.hpp"
#include "net/comm/host_operation.hpp"
#include "net/comm/memory_handover.hpp"
#include "net/comm/shared_board.hpp"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <list>
#include <mutex>
#include <sys/eventfd.h>
#include <system_error>
#include <vector>

namespace troupe {
namespace {

/// Does each operation at once, on the calling thread, through a `shared_board`.
class shared_memory_communicator final : public host_communicator {
public:
  explicit shared_memory_communicator(const communicator_options& options)
      : host_communicator(options), spin_(options.spare_cores), inputs_(options.size),
        outputs_(options.size) {}

  bool overlaps() const override { return false; }

private:
  void do_close() override {
    exposed_.clear();
    memory_.reset();
    std::unique_ptr<shared_board> unmapped_after_unlocking;
    const std::lock_guard lock(mutex_);
    unmapped_after_unlocking = std::move(board_);
    stop_.reset();
  }

  void do_connect(const std::shared_ptr<rendezvous>& keys) override {
    publish(stop_, unique_fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
    if (!stop_)
      throw_errno("cannot open an event descriptor");
    memory_ = share_memory(*keys, rank(), size(), shared_board::bytes_for(size()), stop_.get());
    publish(board_, std::make_unique<shared_board>(memory_.get(), rank(), size(), spin_));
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

  /// If a limit on its process stops any member, all go on with copies.
  void do_expose(const at::Tensor& tensor) override {
    const auto start = exposed_.empty() ? shared_board::bytes_for(size()) : exposed_.back().end();
    constexpr std::byte done{1};
    const auto count = exposed_.size();
    try {
      exposed_.emplace_back(tensor, memory_.get(), start, rank(), size());
      *board_->outbox() = done;
    } catch (const std::system_error&) {
      *board_->outbox() = {};
    }
    board_->exchange(tensor.storage().nbytes());
    for (int member = 0; member < size(); ++member)
      if (*board_->inbox(member) != done && exposed_.size() > count)
        exposed_.pop_back();
  }

  const exposed_storage* storage_of(byte_span bytes) const {
    const auto found =
        std::ranges::find_if(exposed_, [&](const auto& each) { return each.contains(bytes); });
    return found == exposed_.end() ? nullptr : &*found;
  }

  /// Calls `work` while every member leaves its counterpart of the operation's bytes to the others.
  template <class Work>
  void between_barriers(const host_operation& operation, const exposed_storage& storage,
                        const Work& work) {
    const auto signature = operation.signature() ^ storage.signature(operation.data);
    board_->exchange(signature);
    work();
    board_->exchange(signature);
  }

  void do_all_reduce(const at::Tensor& tensor, reduction how) override {
    const auto operation = host_operation::all_reduce(tensor, how);
    if (const auto* storage = storage_of(operation.data))
      reduce_in_place(operation, *storage);
    else if (operation.pays_to_split(size()))
      reduce_in_segments(operation);
    else
      reduce_everywhere(operation);
  }

  /// Each member combines one segment, and writes the result into the tensors of all.
  void reduce_in_place(const host_operation& operation, const exposed_storage& storage) {
    const auto own = chunks::share_of(operation.data, rank(), size());
    for (int member = 0; member < size(); ++member)
      inputs_[member] = outputs_[member] = storage.counterpart(own, member);
    between_barriers(operation, storage,
                     [&] { fold({operation.type, operation.how, inputs_, outputs_, own.size()}); });
  }

  /// Every member combines everything, in the order of ranks: one barrier for each chunk.
  void reduce_everywhere(const host_operation& operation) {
    const chunks cuts(operation.data, shared_board::box_bytes);
    for (size_t index = 0; index < cuts.count(); ++index) {
      std::ranges::copy(cuts.chunk(index), board_->outbox());
      board_->exchange(operation.signature());
      fold_inboxes(operation, cuts.chunk(index), 0, std::array{cuts.chunk(index).data()});
    }
  }

  /// Each member combines one segment of a chunk, and the others copy it. A box has a lane for each
  /// member. The owner's lane carries its result for the chunk before, and the others carry its
  /// input for this one, so that N chunks take N + 1 barriers.
  void reduce_in_segments(const host_operation& operation) {
    const chunks cuts(operation.data, shared_board::box_bytes, size());
    const auto lane = [&](int member) { return static_cast<size_t>(member) * cuts.lane(); };
    for (size_t index = 0; index <= cuts.count(); ++index) {
      for (int member = 0; member < size(); ++member)
        if (member != rank())
          std::ranges::copy(cuts.segment(index, member), board_->outbox() + lane(member));
      board_->exchange(operation.signature());
      const auto own = cuts.segment(index, rank());
      fold_inboxes(operation, own, lane(rank()),
                   std::array{own.data(), board_->outbox() + lane(rank())});
      for (int member = 0; index > 0 && member < size(); ++member)
        if (member != rank())
          receive(cuts.segment(index - 1, member), member, lane(member));
    }
  }

  /// Combines `own` with what lies at `offset` in the other members' inboxes.
  void fold_inboxes(const host_operation& operation, byte_span own, size_t offset,
                    std::span<std::byte* const> outputs) {
    for (int member = 0; member < size(); ++member)
      inputs_[member] = member == rank() ? own.data() : board_->inbox(member) + offset;
    fold({operation.type, operation.how, inputs_, outputs, own.size()});
  }

  void receive(byte_span target, int member, size_t offset) {
    std::copy_n(board_->inbox(member) + offset, target.size(), target.data());
  }

  void do_broadcast(const at::Tensor& tensor, int root) override {
    const auto operation = host_operation::broadcast(tensor, root);
    if (const auto* storage = storage_of(operation.data))
      return between_barriers(operation, *storage, [&] {
        if (rank() != root)
          std::copy_n(storage->counterpart(operation.data, root), operation.data.size(),
                      operation.data.data());
      });
    const chunks cuts(operation.data, shared_board::box_bytes);
    for (size_t index = 0; index < cuts.count(); ++index) {
      if (rank() == root)
        std::ranges::copy(cuts.chunk(index), board_->outbox());
      board_->exchange(operation.signature());
      if (rank() != root)
        receive(cuts.chunk(index), root, 0);
    }
  }

  void do_wait() override {}

  bool spin_;
  std::vector<const std::byte*> inputs_;
  std::vector<std::byte*> outputs_;
  unique_fd memory_; ///< The board, and after it what is exposed.
  std::list<exposed_storage> exposed_;
  std::mutex mutex_; ///< Held to change `stop_` and `board_`, and by other threads to use them.
  unique_fd stop_;
  std::unique_ptr<shared_board> board_;
};

} // namespace

std::shared_ptr<communicator> make_shared_memory_communicator(const communicator_options& options) {
  return std::make_shared<shared_memory_communicator>(options);
}

} // namespace troupe
