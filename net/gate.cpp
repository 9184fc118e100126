#include "net/gate.hpp"

#include "config/errors.hpp"
#include "net/gate_link.hpp"
#include "net/tcp.hpp"

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <csignal>
#include <future>
#include <map>
#include <sys/resource.h>
#include <thread>

namespace troupe {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::seconds handshake_time{10};
constexpr std::chrono::seconds flush_time{1};
constexpr std::chrono::milliseconds accept_pause{50};

/// How many peers may be in their handshake: never so many that descriptors run out.
size_t max_strangers() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return std::clamp<size_t>(files.rlim_cur / 4, 1, 1024);
}

gate_error refusal(const endpoint& where, tls_result result) {
  const auto peer = to_string(where);
  switch (result) {
  case tls_result::wrong_key:
    return {"the supervisor at " + peer +
                " has another cluster key; copy cluster.key from its TROUPE_HOME (by default "
                "~/.troupe) into this one's, with mode 600",
            true};
  case tls_result::foreign:
    return {"what listens at " + peer + " is not a troupe supervisor; check the port", false};
  case tls_result::want_read:
    return {"timed out waiting for " + peer +
                " to answer; it is stopped, overloaded or not a troupe supervisor",
            false};
  default:
    return {peer +
                " hung up before proving its key; it is shutting down or not a troupe supervisor",
            false};
  }
}

} // namespace

struct gate::impl {
  impl(const cluster_key& key, when_behind policy)
      : context(key), pushes_back(policy == when_behind::push_back) {}

  /// Runs `task` on the gate's thread, and waits for it.
  void call(const std::function<void()>& task) {
    if (io.get_executor().running_in_this_thread())
      return task();
    std::packaged_task<void()> packaged(task);
    auto done = packaged.get_future();
    boost::asio::post(io, [packaged = std::move(packaged)]() mutable { packaged(); });
    done.get();
  }

  void add_link(unique_fd wire, tls_role role, steady_clock::time_point deadline,
                const gate_link::greeting_handler& greeted) {
    const auto link = std::make_shared<gate_link>(io, context, std::move(wire), role, pushes_back);
    const auto id = next_id++;
    links[id] = link;
    if (role == tls_role::server)
      strangers[id] = link.get();
    link->start(
        deadline,
        [this, id, greeted](tls_result result, unique_fd plain) {
          strangers.erase(id);
          greeted(result, std::move(plain));
        },
        [this, id] { links.erase(id); });
  }

  // Turning the newest away would let silent connections lock real peers out. A real peer shows
  // its key in its first message, so the oldest that has not done so goes.
  void drop_a_stranger() {
    const auto silent = std::ranges::find_if(
        strangers, [](const auto& entry) { return !entry.second->showed_key(); });
    (silent != strangers.end() ? silent : strangers.begin())->second->close();
  }

  void accept_next() {
    listener.async_wait(watched_fd::wait_read, [this](const boost::system::error_code& error) {
      if (error || !listener.is_open())
        return;
      if (accept_one())
        return accept_next();
      // The connection is still waiting, so trying again at once would spin.
      pause.expires_after(accept_pause);
      pause.async_wait([this](const boost::system::error_code& cancelled) {
        if (!cancelled && listener.is_open())
          accept_next();
      });
    });
  }

  /// Returns false if this process is short of descriptors or memory.
  bool accept_one() {
    auto wire = tcp_accept(listener.native_handle());
    if (!wire)
      return errno == EAGAIN || errno == ECONNABORTED;
    if (strangers.size() >= max_strangers())
      drop_a_stranger();
    try {
      add_link(std::move(wire), tls_role::server, steady_clock::now() + handshake_time,
               [this, id = next_id](tls_result /*result*/, unique_fd plain) {
                 if (!plain)
                   return;
                 if (const auto& take = links.at(id)->by_side_door() ? admit_at_side : admit)
                   take(std::move(plain));
               });
    } catch (const std::runtime_error&) {
      return false;
    }
    return true;
  }

  void close_port() {
    boost::system::error_code error;
    error = listener.close(error);
    pause.cancel();
    while (!strangers.empty())
      strangers.begin()->second->close();
  }

  tls_context context;
  bool pushes_back;
  boost::asio::io_context io{1};
  boost::asio::executor_work_guard<boost::asio::io_context::executor_type> work{io.get_executor()};
  watched_fd listener{io};
  boost::asio::steady_timer pause{io};
  admission admit;
  admission admit_at_side;
  uint64_t next_id = 0;
  std::map<uint64_t, std::shared_ptr<gate_link>> links;
  std::map<uint64_t, gate_link*> strangers; ///< Accepted and still in their handshake.
  std::thread thread;
};

gate::gate(const cluster_key& key, when_behind policy)
    : impl_(std::make_unique<impl>(key, policy)) {
  impl_->thread = std::thread([state = impl_.get()] {
    // Only this thread writes to the wire, so its SIGPIPEs stay pending and harm no one.
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    ::pthread_setname_np(::pthread_self(), "troupe-gate");
    state->io.run();
  });
}

gate::~gate() {
  impl_->call([this] {
    impl_->close_port();
    const auto deadline = steady_clock::now() + flush_time;
    for (const auto links = impl_->links; const auto& [id, link] : links)
      link->finish(deadline);
  });
  impl_->work.reset();
  impl_->thread.join();
}

endpoint gate::listen(const endpoint& where, admission admit, admission admit_at_side) {
  auto socket = tcp_listen(where);
  const auto port = local_endpoint(socket.get()).port;
  impl_->call([&] {
    invariant(!impl_->listener.is_open(), "a gate listens on one port");
    impl_->listener.assign(socket.get());
    socket.release();
    impl_->admit = std::move(admit);
    impl_->admit_at_side = std::move(admit_at_side);
    impl_->accept_next();
  });
  return {where.host, port};
}

void gate::stop_listening() {
  impl_->call([this] {
    impl_->close_port();
    impl_->admit = impl_->admit_at_side = nullptr;
  });
}

gate::connection gate::connect(const endpoint& where, std::chrono::milliseconds timeout, door by) {
  const auto deadline = steady_clock::now() + timeout;
  auto wire = tcp_connect(where, deadline);
  auto local_address = local_endpoint(wire.get()).host;

  const auto greeting = std::make_shared<std::promise<std::pair<tls_result, unique_fd>>>();
  auto greeted = greeting->get_future();
  impl_->call([&] {
    impl_->add_link(std::move(wire), by == door::side ? tls_role::side_client : tls_role::client,
                    deadline, [greeting](tls_result result, unique_fd plain) {
                      greeting->set_value({result, std::move(plain)});
                    });
  });
  auto [result, plain] = greeted.get();
  if (!plain)
    throw refusal(where, result);
  return {std::move(plain), std::move(local_address)};
}

} // namespace troupe
