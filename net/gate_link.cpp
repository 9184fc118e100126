#include "net/gate_link.hpp"

#include <boost/asio/post.hpp>
#include <cerrno>
#include <sys/socket.h>

namespace troupe {
namespace {

/// The most that one TLS record carries.
constexpr size_t record_bytes = 16384;

/// After this many records in one direction, the other links get their turn.
constexpr int records_per_turn = 16;

/// How long a peer has to take the rest, once the plain end is closed.
constexpr std::chrono::seconds linger_time{60};

bool must_wait(tls_result result) {
  return result == tls_result::want_read || result == tls_result::want_write;
}

} // namespace

gate_link::gate_link(boost::asio::io_context& io, proven_socket wire, unique_fd plain,
                     bool pushes_back)
    : wire_(io), plain_(io), timer_(io, std::chrono::steady_clock::time_point::max()),
      tls_(std::move(wire.session)), pushes_back_(pushes_back) {
  watch(wire_, std::move(wire.socket));
  watch(plain_, std::move(plain));
}

void gate_link::start(std::function<void()> closed) {
  closed_ = std::move(closed);
  advance();
}

void gate_link::finish(std::chrono::steady_clock::time_point deadline) {
  // What was written stays readable, and is followed by the end of the stream.
  ::shutdown(plain_.native_handle(), SHUT_RD);
  close_at(deadline);
  advance();
}

void gate_link::close() {
  if (!wire_.is_open())
    return;
  const auto self = shared_from_this();
  boost::system::error_code error;
  error = wire_.close(error);
  error = plain_.close(error);
  timer_.cancel();
  closed_();
}

void gate_link::advance() {
  if (wire_.is_open())
    relay_out();
  if (wire_.is_open())
    relay_in();
}

void gate_link::relay_out() {
  write_wire();
  if (pushes_back_ && !unsent_.empty())
    return;
  for (int i = 0; i < records_per_turn && !plain_ended_ && read_plain(); ++i)
    write_wire();
  if (unsent_bytes_ > max_unsent_bytes)
    return close();
  if (!plain_ended_)
    return await(plain_, watched_fd::wait_read, awaits_plain_in_);
  if (!unsent_.empty() || !wire_writable_)
    return;
  // The wire stays open until the peer closes it: closing with unread data would reset the
  // connection, and the peer could lose what it has not read yet.
  const auto result = tls_.end_writing();
  if (must_wait(result))
    await_wire(result);
  else
    wire_writable_ = false;
}

bool gate_link::read_plain() {
  char record[record_bytes];
  const auto count = ::recv(plain_.native_handle(), record, sizeof record, MSG_DONTWAIT);
  if (count > 0 && wire_writable_) {
    unsent_bytes_ += unsent_.emplace_back(record, static_cast<size_t>(count)).size();
  } else if (count == 0 || (count < 0 && errno != EAGAIN)) {
    plain_ended_ = true;
    close_at(std::min(timer_.expiry(), std::chrono::steady_clock::now() + linger_time));
  }
  return count > 0;
}

void gate_link::write_wire() {
  while (!unsent_.empty() && !awaits_wire_out_) {
    const auto result = wire_writable_ ? tls_.write(unsent_.front()) : tls_result::closed;
    if (must_wait(result))
      return await_wire(result);
    // A broken wire may still hold the peer's last words, so only reading closes the link.
    wire_writable_ = result == tls_result::done;
    unsent_bytes_ -= unsent_.front().size();
    unsent_.pop_front();
  }
}

void gate_link::relay_in() {
  for (int i = 0; i < records_per_turn; ++i) {
    if (!write_plain())
      return await(plain_, watched_fd::wait_write, awaits_plain_out_);
    char record[record_bytes];
    size_t count = 0;
    const auto result = tls_.read(record, count);
    if (must_wait(result)) {
      undelivered_.shrink_to_fit();
      return await_wire(result);
    }
    if (result != tls_result::done)
      return close();
    undelivered_.assign(record, count);
  }
  if (!std::exchange(turn_posted_, true))
    boost::asio::post(wire_.get_executor(), [self = shared_from_this()] {
      self->turn_posted_ = false;
      self->advance();
    });
}

/// Returns whether nothing is left to deliver.
bool gate_link::write_plain() {
  while (!undelivered_.empty() && !plain_ended_) {
    const auto count = ::send(plain_.native_handle(), undelivered_.data(), undelivered_.size(),
                              MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno == EAGAIN)
      return false;
    if (count < 0)
      break;
    undelivered_.erase(0, static_cast<size_t>(count));
  }
  undelivered_.clear();
  return true;
}

void gate_link::close_at(std::chrono::steady_clock::time_point deadline) {
  timer_.expires_at(deadline);
  timer_.async_wait([self = shared_from_this()](const boost::system::error_code& error) {
    // A timer that had already fired when it was set anew still reports success.
    if (!error && self->timer_.expiry() <= std::chrono::steady_clock::now())
      self->close();
  });
}

void gate_link::await(watched_fd& fd, watched_fd::wait_type what, bool& waiting) {
  if (std::exchange(waiting, true))
    return;
  fd.async_wait(what,
                [self = shared_from_this(), &waiting](const boost::system::error_code& error) {
                  waiting = false;
                  if (error)
                    self->close();
                  else
                    self->advance();
                });
}

void gate_link::await_wire(tls_result wanted) {
  if (wanted == tls_result::want_read)
    await(wire_, watched_fd::wait_read, awaits_wire_in_);
  else
    await(wire_, watched_fd::wait_write, awaits_wire_out_);
}

} // namespace troupe
