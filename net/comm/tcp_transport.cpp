#include "base/text.hpp"
#include "net/comm/tcp_connector.hpp"
#include "net/comm/transport.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <thread>

namespace troupe {
namespace {

class tcp_transport final : public transport {
public:
  explicit tcp_transport(communicator_options options) : options_(std::move(options)) {}

  void connect(const std::shared_ptr<rendezvous>& keys) override {
    std::unique_lock lock(mutex_);
    stop_ = unique_fd(::eventfd(interrupted_ ? 1 : 0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!stop_)
      throw_errno("cannot open an event descriptor");
    lock.unlock();
    auto links = connect_links(options_, *keys, stop_.get(), unreached_);
    lock.lock();
    links_ = std::move(links);
  }

  int unreached_rank() const override { return unreached_; }

  void exchange(channel on, std::span<const byte_transfer> transfers,
                std::optional<uint64_t> signature) override {
    // Sends come first, so that a member that finds a mismatch has told the others of it.
    std::map<std::pair<bool, int>, flow, std::greater<>> flows;
    for (int peer = 0; signature && peer < options_.size; ++peer) {
      if (peer == options_.rank)
        continue;
      for (const bool sends : {true, false}) {
        auto& each = flows[{sends, peer}];
        each.signature = *signature;
        each.parts.push_back(std::as_writable_bytes(std::span(&each.signature, 1)));
      }
    }
    for (const auto& each : transfers)
      if (!each.bytes.empty())
        flows[{each.sends, each.peer}].parts.push_back(each.bytes);

    while (!flows.empty()) {
      if (interrupted_)
        throw interrupted();
      for (auto& [which, each] : flows) {
        const auto [sends, peer] = which;
        if (each.state == tcp_link::outcome::moved)
          each.state = advance(on, peer, sends, each);
        // A part of another signature shows the mismatch just as well.
        if (signature && each.signature != *signature)
          throw collective_mismatch(options_.name_of_rank(options_.rank),
                                    options_.name_of_rank(peer));
      }
      std::erase_if(flows, [](auto& each) { return each.second.state == tcp_link::outcome::done; });
      if (!flows.empty())
        await_sockets(on, flows);
    }
  }

  void flush() override {
    const auto delivered = [this] {
      const std::lock_guard lock(mutex_);
      return interrupted_ ||
             std::ranges::all_of(links_[static_cast<size_t>(channel::messages)],
                                 [](auto& each) { return !each || each->is_delivered(); });
    };
    while (!delivered())
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  // What has arrived stays readable.
  void cut(int peer) override {
    const std::lock_guard lock(mutex_);
    for (const auto& row : links_)
      ::shutdown(row[peer]->socket(), SHUT_RDWR);
  }

  void interrupt() override {
    interrupted_ = true;
    const std::lock_guard lock(mutex_);
    if (stop_)
      ::eventfd_write(stop_.get(), 1);
  }

  void hang_up() override {
    std::vector<pollfd> open;
    for (std::lock_guard lock(mutex_); const auto& row : links_)
      for (const auto& link : row)
        if (link && ::shutdown(link->socket(), SHUT_WR) == 0)
          open.push_back({link->socket(), POLLRDHUP, 0});
    while (!open.empty() && ::poll(open.data(), open.size(), silence_ms()) != 0)
      std::erase_if(open, [](const pollfd& each) { return each.revents != 0; });
  }

  void close() override {
    const std::lock_guard lock(mutex_);
    // A process that was forked from this one must not keep them open.
    for (const auto& row : std::exchange(links_, {}))
      for (const auto& link : row)
        if (link)
          ::shutdown(link->socket(), SHUT_RDWR);
    stop_.reset();
  }

private:
  /// What one exchange has to move in one direction of one link.
  struct flow {
    std::deque<byte_span> parts;
    uint64_t signature = 0;
    tcp_link::outcome state = tcp_link::outcome::moved;
    bool failed = false; ///< Whether the socket has reported an error or a hang-up.
  };

  tcp_link& link_to(channel on, int peer) const { return *links_[static_cast<size_t>(on)][peer]; }

  int silence_ms() const {
    return static_cast<int>(std::min<int64_t>(options_.links.silence_ms, INT_MAX));
  }

  tcp_link::outcome advance(channel on, int peer, bool sends, flow& each) const {
    using enum tcp_link::outcome;
    auto& link = link_to(on, peer);
    const auto state = link.move(sends, each.parts);
    // A message must not be left where it would be lost with its sender.
    const bool lingers = state == done && sends && on == channel::messages && !link.has_left_host();
    if (state == closed || (lingers && each.failed))
      throw link_error(options_, peer, "the connection was closed");
    return lingers ? blocked : state;
  }

  template <class Flows>
  void await_sockets(channel on, Flows& flows) const {
    std::vector<pollfd> watched;
    bool has_work = false;
    for (const auto& [which, each] : flows) {
      const auto events = static_cast<short>(which.first ? POLLOUT : POLLIN);
      watched.push_back({link_to(on, which.second).socket(), events, 0});
      has_work = has_work || each.state == tcp_link::outcome::moved;
    }
    watched.push_back({stop_.get(), POLLIN, 0});
    const int ready = ::poll(watched.data(), watched.size(), has_work ? 0 : silence_ms() / 10);
    for (const auto* socket = watched.data(); auto& [which, each] : flows) {
      const auto events = socket++->revents;
      if (events != 0)
        each.state = tcp_link::outcome::moved;
      each.failed = (events & (POLLERR | POLLHUP)) != 0;
      if (ready == 0 && !has_work && link_to(on, which.second).is_silent())
        throw link_error(options_, which.second,
                         "its host has not answered for " +
                             format_duration(std::chrono::milliseconds(silence_ms())));
    }
  }

  communicator_options options_;
  std::atomic<int> unreached_ = -1;
  std::atomic<bool> interrupted_ = false;
  std::mutex mutex_; ///< Held to change the next two, and by calls that may come meanwhile.
  unique_fd stop_;
  link_table links_;
};

} // namespace

std::unique_ptr<transport> make_tcp_transport(const communicator_options& options) {
  return std::make_unique<tcp_transport>(options);
}

} // namespace troupe
