#pragma once

#include "net/backend.hpp"
#include "net/comm/rendezvous.hpp"
#include "troupe/errors.hpp"

#include <atomic>
#include <exception>
#include <memory>
#include <string>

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
};

/// Collectives among the members of one generation.
///
/// One thread, the owner, makes every call but `fence` and `abort`. The life of a communicator is
/// `connect`, operations, `fence`, `abort`, `close`; it may go from any point straight to `fence`.
/// No wait times out: the supervisor keeps the deadlines, and ends a wait by `abort`.
///
/// All members start the same operations in the same order, on contiguous tensors. A tensor is the
/// communicator's until `wait` returns or, if `wait` throws, until `close` returns.
/// Only `connect` and `wait` throw `interrupted` or `communication_error`. So a gradient hook may
/// start an operation, on any thread, while the owner is blocked in backward.
class communicator {
public:
  explicit communicator(const communicator_options& options)
      : rank_(options.rank), size_(options.size) {}
  virtual ~communicator() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Returns when all members are connected. Throws as `wait` does.
  void connect(const std::shared_ptr<rendezvous>& keys);

  /// Starts to combine `tensor` over all members, in place. All of them get the same bits.
  void start_all_reduce(const at::Tensor& tensor, reduction how = reduction::sum);

  /// Starts to copy `root`'s `tensor` into that of every other member.
  void start_broadcast(const at::Tensor& tensor, int root);

  /// Returns only if all started operations have really finished and there is no fence after that.
  /// Throws `interrupted`, at the latest on `abort`, or `communication_error`.
  void wait();

  /// Whether started operations go on while the owner computes, so that starting early pays.
  virtual bool overlaps() const = 0;

  /// The rank to which a connection is being tried, or -1. Any thread; never blocks.
  virtual int unreached_rank() const { return -1; }

  /// From now on no operation succeeds. Any thread; never blocks.
  void fence() { fenced_.store(true); }
  bool fenced() const { return fenced_.load(); }

  /// Ends every wait. Only after every member is fenced or evicted. Any thread; never blocks.
  void abort();

  /// After `abort`: returns when nothing touches the tensors any more, and frees the resources.
  virtual void close() = 0;

protected:
  virtual void do_connect(const std::shared_ptr<rendezvous>& keys) = 0;
  virtual void do_all_reduce(const at::Tensor& tensor, reduction how) = 0;
  virtual void do_broadcast(const at::Tensor& tensor, int root) = 0;
  virtual void do_wait() = 0;
  virtual void do_abort() = 0;

private:
  template <class Call>
  void attempt(const Call& call);
  void throw_unless_healthy() const;

  int rank_;
  int size_;
  bool connected_ = false;
  std::exception_ptr failure_;
  std::atomic<bool> fenced_ = false;
};

/// A communicator that is not connected yet. Never blocks. NCCL needs `load_cuda` first.
std::shared_ptr<communicator> make_communicator(const communicator_options& options);

} // namespace troupe
