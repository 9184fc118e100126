#pragma once

#include "base/home.hpp"
#include "base/unique_fd.hpp"
#include "net/endpoint.hpp"

#include <chrono>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

namespace troupe {

/// A connection through the gate could not be made.
class gate_error : public std::runtime_error {
public:
  gate_error(const std::string& message, bool wrong_key)
      : std::runtime_error(message), wrong_key_(wrong_key) {}

  /// Whether the peer has another key, so that trying again is of no use.
  bool wrong_key() const { return wrong_key_; }

private:
  bool wrong_key_;
};

/// Lets only holders of the cluster key through, by TLS 1.3 with a pre-shared key.
///
/// Each admitted connection appears as one end of a socket pair that carries the plain bytes; the
/// gate's own thread relays them. Closing either side closes the other, after what was sent.
class gate {
public:
  struct connection {
    unique_fd plain;
    std::string local_address; ///< The IP address by which the peer knows this host.
  };

  /// What becomes of a connection whose peer reads more slowly than the plain end is written.
  enum class when_behind {
    close,    ///< For a writer that would otherwise queue without a bound.
    push_back ///< The plain end fills up.
  };

  using admission = std::function<void(unique_fd)>;

  explicit gate(const cluster_key& key, when_behind policy = when_behind::close);

  /// Passes on what was already written, for a second at most, then closes everything.
  ~gate();

  /// Opens a port and returns it. `admit` runs on the gate's thread and must not block.
  /// Throws `input_error` if the address is in use or not this host's.
  endpoint listen(const endpoint& where, const admission& admit);

  /// Closes the port. When this returns, `admit` is not running and never will again.
  void stop_listening();

  /// Blocks until the peer has proved that it has the key. Throws `gate_error`.
  connection connect(const endpoint& where, std::chrono::milliseconds timeout);

private:
  struct impl;
  std::unique_ptr<impl> impl_;
};

} // namespace troupe
