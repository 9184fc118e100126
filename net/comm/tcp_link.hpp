#pragma once

#include "net/comm/backend.hpp"
#include "net/comm/record_cipher.hpp"
#include "net/handshake.hpp"

#include <deque>

namespace troupe {

/// One connection between two workers, after its handshake. No call blocks. One thread may send
/// while another receives.
class tcp_link {
public:
  enum class outcome {
    done,
    moved,   ///< Call again.
    blocked, ///< Call again once the socket is ready.
    closed,
  };

  tcp_link(proven_socket proven, const link_settings& settings);

  int socket() const { return socket_.get(); }

  /// Sends or receives some of `parts`, and takes that off their front.
  outcome move(bool sends, std::deque<byte_span>& parts);

  /// Whether all that was sent has fitted into the peer's window, and so needs no receiver. If not,
  /// the socket is ready for writing once it has.
  bool has_left_host();

  /// Whether the peer's host has acknowledged all that was sent, or never will.
  bool is_delivered() const;

  /// Whether the peer's host has stopped answering. A process that only does not read is not
  /// silent.
  bool is_silent() const;

private:
  outcome move_plain(bool sends, std::deque<byte_span>& parts) const;
  outcome seal(std::deque<byte_span>& parts);
  outcome open(std::deque<byte_span>& parts);

  /// A record is its length in four bytes, its ciphertext and its tag.
  struct records {
    record_cipher cipher;
    std::unique_ptr<std::byte[]> memory;
    byte_span sealed; ///< What is still to be sent or opened.
    byte_span opened; ///< What is still to be taken.
  };

  unique_fd socket_;
  link_settings settings_;
  std::vector<records> ways_; ///< In and out, if it encrypts.
  bool awaits_window_ = false;
};

} // namespace troupe
