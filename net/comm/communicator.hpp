#pragma once

#include "net/backend.hpp"
#include "net/comm/rendezvous.hpp"
#include "troupe/errors.hpp"

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace at {
class Tensor; // NOLINT(readability-identifier-naming)
}

namespace troupe {

/// Two members have made different calls. Only the back ends for CPUs can tell.
class collective_mismatch : public communication_error {
public:
  using communication_error::communication_error;
};

enum class reduction {
  sum,
  max,
  /// For float32 on the host: the terms are rounded to fixed point and added there, and the sum is
  /// rounded back. Terms out of fixed point's range give junk.
  fixed_point_sum,
};

struct communicator_options {
  backend kind = backend::shared_memory;
  int rank = 0;
  int size = 1;
  std::string address = "127.0.0.1"; ///< This host's IP address, as the other members reach it.
  int device = -1;                   ///< The CUDA device's index, for NCCL.
  bool spare_cores = false;          ///< Whether waiting may spin.
  /// Each node's first rank, if its ranks are consecutive. Gloo then links only those.
  std::vector<int> node_starts;
  std::vector<int> rank_names; ///< What errors call each rank, if not by its number here.
};

/// A contiguous tensor on its way to or from a peer.
struct tensor_transfer {
  int peer = 0;
  bool sends = false;
  const at::Tensor* tensor = nullptr;
};

/// Collectives among the members of one generation.
///
/// One thread, the owner, makes every call that does not say "any thread". The life of a
/// communicator is `connect`, operations, `fence`, `abort`, `close`; it may go from any point
/// straight to `fence`. No wait times out: the supervisor keeps the deadlines, and ends a wait by
/// `abort`.
///
/// All members start the same operations in the same order, on contiguous tensors. A tensor is the
/// communicator's until `wait` returns or, if `wait` throws, until `close` returns.
/// Only `connect` and `wait` throw `interrupted` or `communication_error`. So a gradient hook may
/// start an operation, on any thread, while the owner is blocked in backward.
class communicator {
public:
  explicit communicator(communicator_options options) : options_(std::move(options)) {}
  virtual ~communicator() = default;

  int rank() const { return options_.rank; }
  int size() const { return options_.size; }

  /// Returns when all members are connected. Throws as `wait` does.
  void connect(const std::shared_ptr<rendezvous>& keys);

  /// Lets the members of a node reach into the storage of `tensor`, so that its collectives need no
  /// copies. All expose equally large ones in the same order. The storage may change its address
  /// now, and may be zeroed both now and by `close`.
  void expose(const at::Tensor& tensor);

  /// Starts to combine `tensor` over all members, in place. All of them get the same bits.
  void start_all_reduce(const at::Tensor& tensor, reduction how = reduction::sum);

  /// Starts to copy `root`'s `tensor` into that of every other member.
  void start_broadcast(const at::Tensor& tensor, int root);

  /// Starts sends and receives that go on together, and that only their peers have to match.
  /// NCCL alone has this: `host_channels` does the same on CPUs.
  void start_transfers(std::span<const tensor_transfer> transfers);

  /// Connects some of the members among themselves, under a `name` of their own. The branch is
  /// fenced, aborted and closed with this communicator. Throws as `wait` does.
  communicator& branch(const std::string& name, int rank, int size, bool on_one_node);

  /// Returns only if all started operations have really finished and there is no fence after that.
  /// Throws `interrupted`, at the latest on `abort`, or `communication_error`.
  void wait();

  /// Whether started operations go on while the owner computes, so that starting early pays.
  virtual bool overlaps() const = 0;

  /// Makes what is queued on the caller's GPU stream from now on wait for the started operations.
  /// Such work sees junk unless `wait` then succeeds.
  virtual void hold_back_device() {}

  /// The rank to which a connection is being tried, or -1. Any thread; never blocks.
  virtual int unreached_rank() const { return -1; }

  /// A failure that the back end knows of, here or in a branch. The owner may never see it, since
  /// it can be stuck in a call to CUDA behind the failed operation. Any thread; never blocks.
  std::optional<communication_error> poll_failure();

  /// From now on no operation succeeds. Any thread; never blocks.
  void fence();
  bool fenced() const { return fenced_.load(); }

  /// Ends every wait. Only after every member is fenced or evicted. Any thread; never blocks.
  void abort();

  /// After `abort`: returns when nothing touches the tensors any more, and frees the resources.
  void close();

protected:
  virtual void do_connect(const std::shared_ptr<rendezvous>& keys) = 0;
  virtual void do_all_reduce(const at::Tensor& tensor, reduction how) = 0;
  virtual void do_broadcast(const at::Tensor& tensor, int root) = 0;
  // Inline, as every virtual function here: the CUDA module does not link this class's code.
  virtual void do_transfers(std::span<const tensor_transfer> /*transfers*/) {
    throw std::logic_error("only NCCL's communicator has transfers");
  }
  virtual void do_expose(const at::Tensor& /*tensor*/) {}
  virtual std::optional<communication_error> do_poll_failure() { return std::nullopt; }
  virtual void do_wait() = 0;
  virtual void do_abort() = 0;
  virtual void do_close() = 0;
  virtual std::shared_ptr<communicator> make_branch(const communicator_options& options) const = 0;

private:
  template <class Call>
  void attempt(const Call& call);
  void throw_unless_healthy() const;

  communicator_options options_;
  std::shared_ptr<rendezvous> keys_;
  std::vector<std::shared_ptr<communicator>> branches_;
  std::mutex branching_; ///< Held to add a branch, and by other threads to use them.
  bool connected_ = false;
  std::exception_ptr failure_;
  std::atomic<bool> fenced_ = false;
};

/// A communicator that is not connected yet. Never blocks. NCCL needs `load_cuda` first.
std::shared_ptr<communicator> make_communicator(const communicator_options& options);

} // namespace troupe
