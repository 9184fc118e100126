#pragma once

#include "net/comm/backend.hpp"
#include "net/comm/collective.hpp"
#include "net/comm/rendezvous.hpp"

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

namespace troupe {

class transport;

struct communicator_options {
  backend kind = backend::shared_memory;
  int rank = 0;
  int size = 1;
  std::string address = "127.0.0.1"; ///< This host's IP address, as the other members reach it.
  int device = -1;                   ///< The CUDA device's index, for NCCL.
  bool spare_cores = false;          ///< Whether waiting may spin.
  /// Each node's first rank, if its ranks are consecutive. TCP then links only those.
  std::vector<int> node_starts;
  std::vector<int> rank_names; ///< What errors call each rank, if not by its number here.
  int channels = 1;            ///< How many of the transport's channels are to be connected.
  link_settings links;
  std::string cluster_key;

  int name_of_rank(int member) const { return rank_names.empty() ? member : rank_names[member]; }
};

/// Collectives, sends and receives among the members of one generation.
///
/// One thread, the owner, makes every call that does not say "any thread". The life of a
/// communicator is `connect`, operations, `fence`, `abort`, `close`; it may go from any point
/// straight to `fence`. No wait times out: the supervisor keeps the deadlines, and ends a wait by
/// `abort`.
///
/// All members start the same operations in the same order. A buffer belongs to its operation
/// until `wait` returns or, if `wait` throws, until `close` returns.
/// `start` never throws `interrupted` or `communication_error`. So a gradient hook may start an
/// operation, on any thread, while the owner is blocked in backward.
class communicator {
public:
  using condition = std::function<bool()>;

  explicit communicator(communicator_options options) : options_(std::move(options)) {}
  virtual ~communicator() = default;

  int rank() const { return options_.rank; }
  int size() const { return options_.size; }
  const communicator_options& options() const { return options_; }

  /// Returns when all members are connected. Throws as `wait` does.
  void connect(const std::shared_ptr<rendezvous>& keys);

  /// Zeroed memory that the members of a node can reach, so that collectives on it need no copies;
  /// or null. All ask for the same sizes in the same order. `close` makes it private zeros,
  /// and dropping it frees it at once.
  std::shared_ptr<std::byte> allocate_shared(size_t bytes);

  /// Throws `std::invalid_argument` for an operation that makes no sense.
  void start(const collective& operation);

  void start_all_reduce(buffer data, reduction how = reduction::sum) {
    start({collective_kind::all_reduce, std::move(data), how});
  }
  void start_broadcast(buffer data, int root) {
    start({.kind = collective_kind::broadcast, .data = std::move(data), .root = root});
  }

  /// Returns only if all started operations have really finished and there is no fence after that.
  /// Throws `interrupted`, at the latest on `abort`, or `communication_error`.
  /// Over NCCL the same wait lasts until `also` holds, which it polls.
  void wait(const condition& also = {});

  /// `start` and `wait`, without waking another thread.
  void run(const collective& operation);

  /// Connects some of the members among themselves, under a `name` of their own. The branch is
  /// fenced, aborted and closed with this communicator. Throws as `wait` does.
  communicator& branch(const std::string& name, int rank, int size, bool on_one_node);

  /// Whether started operations go on while the owner computes, so that starting early pays.
  virtual bool overlaps() const = 0;

  /// Makes what is queued on a CUDA `stream` from now on wait for the started operations.
  /// Such work sees junk unless `wait` then succeeds. Throws as `wait` does.
  void hold_back(void* stream);

  /// What carries the bytes between CPU workers, for messages beside the collectives; or null.
  virtual transport* host_transport() const { return nullptr; }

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

  /// After `abort`: returns when nothing touches the buffers any more, and frees the resources.
  void close();

protected:
  // Virtual functions with a body are inline: the CUDA module does not link this class's code.
  virtual void do_connect(const std::shared_ptr<rendezvous>& keys) = 0;
  virtual std::shared_ptr<std::byte> do_allocate_shared(size_t /*bytes*/) { return nullptr; }
  /// `awaited` says that `do_wait` follows at once.
  virtual void do_start(const collective& operation, bool awaited) = 0;
  virtual void do_hold_back(void* /*stream*/) {}
  virtual void do_wait(const condition& also) = 0;
  virtual std::optional<communication_error> do_poll_failure() { return std::nullopt; }
  virtual void do_abort() = 0;
  virtual void do_close() = 0;

private:
  template <class Call>
  void attempt(const Call& call);
  void throw_unless_healthy() const;
  void admit(const collective& operation);

  communicator_options options_;
  std::shared_ptr<rendezvous> keys_;
  std::vector<std::shared_ptr<const void>> owners_; ///< Of the buffers in flight.
  std::vector<std::shared_ptr<communicator>> branches_;
  std::mutex branching_; ///< Held to add a branch, and by other threads to use them.
  bool connected_ = false;
  std::exception_ptr failure_;
  std::atomic<bool> fenced_ = false;
};

/// A communicator that is not connected yet. Never blocks. NCCL needs `load_cuda` first.
std::shared_ptr<communicator> make_communicator(const communicator_options& options);

} // namespace troupe
