#pragma once

#include "net/handshake.hpp"

#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <string>

namespace troupe {

/// One connection of the gate: a relay between the network and a socket pair.
/// It is used on the gate's thread alone, and lives for as long as it waits for something.
class gate_link : public std::enable_shared_from_this<gate_link> {
public:
  /// A peer that has left this much unread is closed.
  static constexpr size_t max_unsent_bytes = size_t{64} << 20;

  gate_link(boost::asio::io_context& io, proven_socket wire, unique_fd plain, bool pushes_back);

  /// `closed` runs once.
  void start(std::function<void()> closed);

  /// Sends what was written to the plain end so far, and closes by `deadline`.
  void finish(std::chrono::steady_clock::time_point deadline);

  void close();

private:
  void advance();
  void relay_out();
  void relay_in();
  bool read_plain();
  void write_wire();
  bool write_plain();
  void close_at(std::chrono::steady_clock::time_point deadline);
  void await(watched_fd& fd, watched_fd::wait_type what, bool& waiting);
  void await_wire(tls_result wanted);

  watched_fd wire_;
  watched_fd plain_;
  boost::asio::steady_timer timer_;
  tls_session tls_;
  bool pushes_back_; ///< Whether the plain end is left unread while the peer is behind.
  std::function<void()> closed_;
  std::list<std::string> unsent_;
  size_t unsent_bytes_ = 0;
  std::string undelivered_; ///< At most one record: the wire is not read while this is not empty.
  bool plain_ended_ = false;
  bool wire_writable_ = true;
  bool awaits_wire_in_ = false;
  bool awaits_wire_out_ = false;
  bool awaits_plain_in_ = false;
  bool awaits_plain_out_ = false;
  bool turn_posted_ = false;
};

} // namespace troupe
