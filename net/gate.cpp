#include "net/gate.hpp"

#include "base/errors.hpp"
#include "net/gate_link.hpp"
#include "net/io_thread.hpp"
#include "net/tcp.hpp"

#include <boost/asio/post.hpp>
#include <future>
#include <set>
#include <sys/socket.h>

namespace troupe {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::seconds flush_time{1};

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

  /// Returns the plain end; none if this process is short of descriptors or memory.
  unique_fd relay(proven_socket proven) {
    int ends[2];
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
      return {};
    unique_fd theirs(mark_private(ends[1]));
    try {
      const auto link = std::make_shared<gate_link>(io, std::move(proven),
                                                    unique_fd(mark_private(ends[0])), pushes_back);
      links.insert(link);
      link->start([this, weak = std::weak_ptr(link)] { links.erase(weak.lock()); });
    } catch (const boost::system::system_error&) {
      return {};
    }
    return theirs;
  }

  void close_port() {
    if (listener)
      std::exchange(listener, nullptr)->close();
  }

  tls_context context;
  bool pushes_back;
  boost::asio::io_context io{1};
  std::shared_ptr<tls_listener> listener;
  std::set<std::shared_ptr<gate_link>> links;
  std::jthread thread = start_io_thread(io, "troupe-gate");
};

gate::gate(const cluster_key& key, when_behind policy)
    : impl_(std::make_unique<impl>(key, policy)) {}

gate::~gate() {
  impl_->call([this] {
    impl_->close_port();
    const auto deadline = steady_clock::now() + flush_time;
    for (const auto links = impl_->links; const auto& link : links)
      link->finish(deadline);
  });
  impl_->thread = {};
}

endpoint gate::listen(const endpoint& where, const admission& admit) {
  auto socket = tcp_listen(where);
  const auto port = local_endpoint(socket.get()).port;
  impl_->call([&] {
    invariant(!impl_->listener, "a gate listens on one port");
    impl_->listener = std::make_shared<tls_listener>(
        impl_->io, impl_->context, std::move(socket), [this, admit](proven_socket proven) {
          if (auto plain = impl_->relay(std::move(proven)))
            admit(std::move(plain));
        });
    impl_->listener->accept_next();
  });
  return {where.host, port};
}

void gate::stop_listening() {
  impl_->call([this] { impl_->close_port(); });
}

gate::connection gate::connect(const endpoint& where, std::chrono::milliseconds timeout) {
  const auto deadline = steady_clock::now() + timeout;
  auto socket = tcp_connect(where, deadline);
  auto local_address = local_endpoint(socket.get()).host;

  const auto greeting = std::make_shared<std::promise<std::pair<tls_result, unique_fd>>>();
  auto greeted = greeting->get_future();
  impl_->call([&] {
    std::make_shared<handshake>(impl_->io, impl_->context, std::move(socket), tls_role::client)
        ->start(deadline, [this, greeting](tls_result result, std::optional<proven_socket> proven) {
          greeting->set_value({result, proven ? impl_->relay(std::move(*proven)) : unique_fd()});
        });
  });
  auto [result, plain] = greeted.get();
  if (!plain)
    throw refusal(where, result);
  return {std::move(plain), std::move(local_address)};
}

} // namespace troupe
