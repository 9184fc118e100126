#include "net/frame_link.hpp"

#include "net/io_thread.hpp"

#include <array>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <mutex>
#include <sys/socket.h>

namespace troupe {
namespace {

struct frame_header {
  uint64_t kind = 0;
  uint64_t id = 0;
  uint64_t size = 0;
};

class socket_link final : public frame_link, public std::enable_shared_from_this<socket_link> {
public:
  socket_link(std::shared_ptr<boost::asio::io_context> io, unique_fd socket,
              std::function<void(frame)> received, std::function<void()> closed)
      : io_(std::move(io)), fd_(socket.get()), watched_(*io_, fd_), received_(std::move(received)),
        closed_(std::move(closed)) {
    socket.release();
  }

  void send(uint32_t kind, uint64_t id, shared_bytes bytes) override {
    const std::scoped_lock lock(mutex_);
    unsent_.push_back({{kind, id, bytes ? bytes->size() : 0}, std::move(bytes)});
    // Most frames are small, and leave from here without waking the loop.
    if (unsent_.size() == 1 && !write_some())
      await(descriptor::wait_write, &socket_link::write_on);
  }

  void close() override { ::shutdown(fd_, SHUT_RDWR); }

  void begin() { await(descriptor::wait_read, &socket_link::read_on); }

private:
  using descriptor = boost::asio::posix::stream_descriptor;

  struct outgoing {
    frame_header header;
    shared_bytes bytes;
    size_t sent = 0;
  };

  /// What waits holds the link only weakly, since the link holds the loop's queue.
  void await(descriptor::wait_type what, void (socket_link::*then)()) {
    boost::asio::dispatch(*io_, [what, then, weak = weak_from_this()] {
      if (const auto self = weak.lock())
        self->watched_.async_wait(what, [then, weak](const boost::system::error_code&) {
          if (const auto alive = weak.lock())
            (*alive.*then)();
        });
    });
  }

  void write_on() {
    const std::scoped_lock lock(mutex_);
    if (!write_some())
      await(descriptor::wait_write, &socket_link::write_on);
  }

  /// Returns whether nothing is left.
  bool write_some() {
    for (; !unsent_.empty(); unsent_.pop_front()) {
      auto& [header, bytes, sent] = unsent_.front();
      const size_t of_header = std::min(sent, sizeof header);
      const size_t of_bytes = sent - of_header;
      std::array parts{
          iovec{reinterpret_cast<char*>(&header) + of_header, sizeof header - of_header},
          iovec{bytes ? const_cast<char*>(bytes->data()) + of_bytes : nullptr,
                header.size - of_bytes}};
      const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
      const auto count = ::sendmsg(fd_, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
      if (count < 0 && errno != EAGAIN) {
        ::shutdown(fd_, SHUT_WR);
        continue;
      }
      sent += static_cast<size_t>(std::max<ssize_t>(count, 0));
      if (sent < sizeof header + header.size)
        return false;
    }
    return true;
  }

  void read_on() {
    std::array<char, size_t{1} << 18U> buffer;
    const auto count = ::recv(fd_, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count > 0 ? take({buffer.data(), static_cast<size_t>(count)})
                  : count < 0 && errno == EAGAIN)
      return begin();
    close();
    closed_();
  }

  /// Returns false for a frame that is too large.
  bool take(std::string_view data) {
    const auto fill = [&](std::string& part, size_t size) {
      const auto count = std::min(size - part.size(), data.size());
      part.append(data.substr(0, count));
      data.remove_prefix(count);
      return part.size() == size;
    };
    while (fill(header_bytes_, sizeof(frame_header))) {
      frame_header header;
      std::memcpy(&header, header_bytes_.data(), sizeof header);
      if (header.size > max_bytes)
        return false;
      try {
        body_.reserve(header.size);
      } catch (const std::bad_alloc&) {
        return false;
      }
      if (!fill(body_, header.size))
        break;
      header_bytes_.clear();
      received_({static_cast<uint32_t>(header.kind), header.id, std::exchange(body_, {})});
    }
    return true;
  }

  std::shared_ptr<boost::asio::io_context> io_;
  int fd_;
  descriptor watched_;
  std::function<void(frame)> received_;
  std::function<void()> closed_;
  std::mutex mutex_;
  std::deque<outgoing> unsent_;
  std::string header_bytes_;
  std::string body_;
};

} // namespace

struct frame_loop::impl {
  std::shared_ptr<boost::asio::io_context> io = std::make_shared<boost::asio::io_context>(1);
  std::jthread thread = start_io_thread(*io, "troupe-calls");
};

frame_loop::frame_loop() : impl_(std::make_unique<impl>()) {}

frame_loop::~frame_loop() {
  impl_->io->stop();
}

std::shared_ptr<frame_link> frame_loop::attach(unique_fd socket,
                                               std::function<void(frame)> received,
                                               std::function<void()> closed) {
  auto link = std::make_shared<socket_link>(impl_->io, std::move(socket), std::move(received),
                                            std::move(closed));
  link->begin();
  return link;
}

void frame_loop::after(std::chrono::milliseconds delay, std::function<void()> task) {
  const auto timer = std::make_shared<boost::asio::steady_timer>(*impl_->io, delay);
  timer->async_wait([timer, task = std::move(task)](const boost::system::error_code&) { task(); });
}

} // namespace troupe
