#pragma once

#include "net/tls.hpp"
#include "net/unique_fd.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <string>

namespace troupe {

/// A descriptor that the gate's thread waits on.
using watched_fd =
    boost::asio::posix::basic_stream_descriptor<boost::asio::io_context::executor_type>;

/// One connection of the gate: a handshake, then a relay between the wire and a socket pair.
/// It is used on the gate's thread alone, and lives for as long as it waits for something.
class gate_link : public std::enable_shared_from_this<gate_link> {
public:
  /// A peer that has left this much unread is closed.
  static constexpr size_t max_unsent_bytes = size_t{64} << 20;

  /// Gets the plain end with `done`; else why there is none, where `want_read` is the deadline.
  using greeting_handler = std::function<void(tls_result, unique_fd)>;

  gate_link(boost::asio::io_context& io, const tls_context& context, unique_fd wire, tls_role role,
            bool pushes_back);

  /// Shakes hands. `greeted` runs exactly once, and `closed` once after it.
  void start(std::chrono::steady_clock::time_point deadline, greeting_handler greeted,
             std::function<void()> closed);

  /// Whether the peer's first message was made with the key.
  bool showed_key() const { return tls_.uses_key(); }
  bool by_side_door() const { return tls_.by_side_door(); }

  /// Sends what was written to the plain end so far, and closes by `deadline`.
  void finish(std::chrono::steady_clock::time_point deadline);

  void close(tls_result why = tls_result::closed);

private:
  void advance();
  void shake_hands();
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
  bool pushes_back_;         ///< Whether the plain end is left unread while the peer is behind.
  greeting_handler greeted_; ///< Set until the handshake has ended.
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
