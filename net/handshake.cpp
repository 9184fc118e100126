#include "net/handshake.hpp"

#include "net/tcp.hpp"

#include <algorithm>
#include <sys/resource.h>

namespace troupe {
namespace {

constexpr std::chrono::seconds handshake_time{10};
constexpr std::chrono::milliseconds accept_pause{50};

/// How many peers may be in their handshake: never so many that descriptors run out.
size_t max_strangers() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return std::clamp<size_t>(files.rlim_cur / 4, 1, 1024);
}

} // namespace

void watch(watched_fd& watched, unique_fd fd) {
  watched.assign(fd.get());
  fd.release();
}

handshake::handshake(boost::asio::io_context& io, const tls_context& context, unique_fd socket,
                     tls_role role, const std::string& claim)
    : socket_(io), timer_(io), session_(context, socket.get(), role, claim) {
  watch(socket_, std::move(socket));
}

void handshake::start(std::chrono::steady_clock::time_point deadline, handler ended) {
  ended_ = std::move(ended);
  timer_.expires_at(deadline);
  timer_.async_wait([self = shared_from_this()](auto) { self->end(tls_result::want_read); });
  advance();
}

void handshake::advance() {
  if (!ended_)
    return;
  const auto result = session_.handshake();
  if (result != tls_result::want_read && result != tls_result::want_write)
    return end(result);
  socket_.async_wait(result == tls_result::want_read ? watched_fd::wait_read
                                                     : watched_fd::wait_write,
                     [self = shared_from_this()](auto) { self->advance(); });
}

void handshake::end(tls_result how) {
  if (!ended_)
    return;
  const auto self = shared_from_this();
  timer_.cancel();
  std::optional<proven_socket> proven({unique_fd(socket_.release()), std::move(session_)});
  if (how != tls_result::done)
    proven.reset();
  std::exchange(ended_, nullptr)(how, std::move(proven));
}

tls_listener::tls_listener(boost::asio::io_context& io, const tls_context& context,
                           unique_fd socket, admission admit)
    : io_(io), context_(context), socket_(io), pause_(io), admit_(std::move(admit)) {
  watch(socket_, std::move(socket));
}

void tls_listener::accept_next() {
  if (!socket_.is_open())
    return;
  socket_.async_wait(watched_fd::wait_read, [this, self = shared_from_this()](auto) {
    if (!socket_.is_open() || accept_one())
      return accept_next();
    // The connection is still waiting, so trying again at once would spin.
    pause_.expires_after(accept_pause);
    pause_.async_wait([self](auto) { self->accept_next(); });
  });
}

/// Returns false if this process is short of descriptors or memory.
bool tls_listener::accept_one() {
  auto socket = tcp_accept(socket_.native_handle());
  if (!socket)
    return errno == EAGAIN || errno == ECONNABORTED;
  // Turning the newest away would let silent connections lock real peers out. A real peer shows
  // its key in its first message, so the oldest that has not done so goes.
  if (strangers_.size() >= max_strangers()) {
    const auto silent = std::ranges::find_if(
        strangers_, [](const auto& entry) { return !entry.second->showed_key(); });
    (silent != strangers_.end() ? silent : strangers_.begin())->second->end();
  }
  std::shared_ptr<handshake> stranger;
  try {
    stranger = std::make_shared<handshake>(io_, context_, std::move(socket), tls_role::server);
  } catch (const std::runtime_error&) {
    return false;
  }
  strangers_[++next_id_] = stranger;
  stranger->start(std::chrono::steady_clock::now() + handshake_time,
                  [this, id = next_id_](tls_result, std::optional<proven_socket> proven) {
                    strangers_.erase(id);
                    if (proven)
                      admit_(std::move(*proven));
                  });
  return true;
}

void tls_listener::close() {
  boost::system::error_code error;
  error = socket_.close(error);
  pause_.cancel();
  while (!strangers_.empty())
    strangers_.begin()->second->end();
}

} // namespace troupe
