#pragma once

#include "net/comm/chunks.hpp"
#include "net/comm/communicator.hpp"

namespace troupe {

/// Traffic on one channel never waits for that on another.
enum class channel { messages, collectives, replies };

/// Bytes on their way to or from a peer.
struct byte_transfer {
  int peer = 0;
  bool sends = false;
  byte_span bytes;
};

/// Ordered transfers of bytes between any two members, on the host. Any thread may call it.
///
/// One `exchange` at a time may use `collectives`. On the other channels an exchange has one peer
/// and one direction, and there is one at a time for each of those.
class host_channels {
public:
  virtual ~host_channels() = default;

  /// Returns when all members are connected.
  virtual void connect(const std::shared_ptr<rendezvous>& keys) = 0;

  /// Does all `transfers` together. Each pairs up with one of the same length, and those with one
  /// peer and direction stand side by side. A wait uses no CPU
  /// and has no deadline. Throws `interrupted` or `communication_error`.
  virtual void exchange(channel on, std::span<const byte_transfer> transfers) = 0;

  /// Whether `bytes` can be sent to `peer` as a message without waiting for it.
  virtual bool has_room(int peer, size_t bytes) const = 0;

  /// Interrupts any exchange that has to wait for `peer`, now and later. What that had to do with
  /// other peers may go on, so those bytes must last until `close`.
  virtual void cut(int peer) = 0;

  /// Interrupts every exchange, now and later. Peers notice nothing.
  virtual void interrupt() = 0;

  /// Frees the resources, when no other call runs or will.
  virtual void close() = 0;
};

/// Rings in shared memory, for members on one host. A send that fits waits for no receiver.
std::unique_ptr<host_channels> make_shared_rings(const communicator_options& options);

/// Gloo's connections. A send ends only once its receive has begun.
std::unique_ptr<host_channels> make_gloo_channels(const communicator_options& options);

} // namespace troupe
