#pragma once

#include "net/comm/communicator.hpp"

namespace troupe {

/// Traffic on one channel never waits for that on another.
enum class channel { collectives, messages, replies };

/// Bytes on their way to or from a peer.
struct byte_transfer {
  int peer = 0;
  bool sends = false;
  byte_span bytes;
};

/// Ordered streams of bytes between any two CPU workers. Any thread may call it.
///
/// One `exchange` at a time may use `collectives`. On the other channels an exchange has one peer
/// and one direction, and there is one at a time for each of those.
class transport {
public:
  virtual ~transport() = default;

  virtual void connect(const std::shared_ptr<rendezvous>& keys) = 0;

  /// The rank to which a connection is being tried, or -1.
  virtual int unreached_rank() const { return -1; }

  /// Does all `transfers` together. Those with one peer and direction stand side by side. A wait
  /// uses no CPU. Throws `interrupted` or `communication_error`.
  ///
  /// With a `signature` all members take part, and none returns before all have come. It throws
  /// `collective_mismatch` unless all give the same.
  virtual void exchange(channel on, std::span<const byte_transfer> transfers,
                        std::optional<uint64_t> signature) = 0;

  /// As `communicator::allocate_shared`.
  virtual std::shared_ptr<std::byte> allocate_shared(size_t /*bytes*/) { return nullptr; }

  /// If `address` is in such memory: sets where each member has its counterpart, and returns a
  /// number that is the same on members that mean the same place.
  virtual std::optional<uint64_t> find_shared(std::byte* /*address*/,
                                              std::span<std::byte*> /*counterparts*/) const {
    return std::nullopt;
  }

  /// Whether `bytes` can surely be sent to `peer` as a message without waiting for it.
  virtual bool has_room(int /*peer*/, size_t /*bytes*/) const { return false; }

  /// Waits until the messages that were sent no longer need this process.
  virtual void flush() {}

  /// Fails any exchange that has to wait for `peer`, now and later.
  virtual void cut(int peer) = 0;

  /// Interrupts every exchange, now and later. Peers notice nothing.
  virtual void interrupt() = 0;

  /// After `interrupt`: tells the peers, and waits until each has done the same or counts as lost.
  virtual void hang_up() {}

  /// Frees the resources, when no other call runs or will.
  virtual void close() = 0;
};

/// Rings in shared memory, for members on one host.
std::unique_ptr<transport> make_shared_memory_transport(const communicator_options& options);

/// A TCP link for each channel and peer.
std::unique_ptr<transport> make_tcp_transport(const communicator_options& options);

/// For CPU workers, over shared memory or over TCP links from each to all the others.
std::shared_ptr<communicator> make_host_communicator(const communicator_options& options);

/// For CPU workers of several nodes, some of which have more than one.
std::shared_ptr<communicator> make_tiered_communicator(const communicator_options& options);

/// For GPU workers. It comes from the module that `load_cuda` loaded.
std::shared_ptr<communicator> make_nccl_communicator(const communicator_options& options);

} // namespace troupe
