#pragma once

#include "base/unique_fd.hpp"
#include "net/tls.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <functional>
#include <map>
#include <optional>

namespace troupe {

// All of this is used on the thread that runs its `io_context`.

/// A descriptor that Asio waits on.
using watched_fd =
    boost::asio::posix::basic_stream_descriptor<boost::asio::io_context::executor_type>;

/// Gives `fd` to Asio.
void watch(watched_fd& watched, unique_fd fd);

/// A connection whose peer has proved that it has the key.
struct proven_socket {
  unique_fd socket;
  tls_session session;
};

/// One TLS handshake. It lives for as long as it waits for something.
class handshake : public std::enable_shared_from_this<handshake> {
public:
  /// Gets the connection with `done`; else why there is none, where `want_read` is the deadline.
  using handler = std::function<void(tls_result, std::optional<proven_socket>)>;

  /// The socket may still be connecting.
  handshake(boost::asio::io_context& io, const tls_context& context, unique_fd socket,
            tls_role role, const std::string& claim = {});

  /// `ended` runs exactly once.
  void start(std::chrono::steady_clock::time_point deadline, handler ended);

  /// Whether the peer's first message was made with the key.
  bool showed_key() const { return session_.uses_key(); }

  void end(tls_result how = tls_result::closed);

private:
  void advance();

  watched_fd socket_;
  boost::asio::steady_timer timer_;
  tls_session session_;
  handler ended_;
};

/// A port that admits only holders of the key. Others can hold few descriptors, and not for long.
class tls_listener : public std::enable_shared_from_this<tls_listener> {
public:
  using admission = std::function<void(proven_socket)>;

  tls_listener(boost::asio::io_context& io, const tls_context& context, unique_fd socket,
               admission admit);

  void accept_next();

  /// Closes the port and every connection that is still in its handshake.
  void close();

private:
  bool accept_one();

  boost::asio::io_context& io_;
  const tls_context& context_;
  watched_fd socket_;
  boost::asio::steady_timer pause_;
  admission admit_;
  uint64_t next_id_ = 0;
  std::map<uint64_t, std::shared_ptr<handshake>> strangers_; ///< By age.
};

} // namespace troupe
