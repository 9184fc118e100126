#include "net/tcp.hpp"

#include "base/errors.hpp"
#include "net/gate.hpp"

#include <algorithm>
#include <cerrno>
#include <memory>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <system_error>

namespace troupe {
namespace {

constexpr int socket_flags = SOCK_CLOEXEC | SOCK_NONBLOCK;

using address_list = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

address_list resolve(const endpoint& where, std::string& problem) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const auto port = std::to_string(where.port);
  if (const int error = ::getaddrinfo(where.host.c_str(), port.c_str(), &hints, &found))
    problem = std::string("the host's name was not found (") + ::gai_strerror(error) + ")";
  return {found, &::freeaddrinfo};
}

// No TCP_USER_TIMEOUT: it also expires on a full window, which a merely stopped peer has. The
// kernel of such a peer still answers keepalives, so these end only links to hosts that are gone.
void tune(int socket) {
  mark_private(socket);
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 6);
}

/// Returns 0 or the reason, as an `errno`.
int connect_by(int socket, const addrinfo& to, std::chrono::steady_clock::time_point deadline) {
  if (::connect(socket, to.ai_addr, to.ai_addrlen) == 0)
    return 0;
  if (errno != EINPROGRESS)
    return errno;
  for (pollfd ready{socket, POLLOUT, 0}; ready.revents == 0;) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (::poll(&ready, 1, static_cast<int>(std::clamp<int64_t>(left.count(), 0, 60'000))) <= 0 &&
        left.count() <= 0)
      return ETIMEDOUT;
  }
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

std::string explain_socket_error(int error) {
  switch (error) {
  case EADDRINUSE:
    return "the port is in use; stop what listens there, or choose another (0 picks a free one)";
  case EADDRNOTAVAIL:
    return "that is not an address of this host";
  case ECONNREFUSED:
    return "the connection was refused; is a supervisor listening there?";
  case ETIMEDOUT:
    return "the connection timed out; check the address and any firewall";
  default:
    return std::generic_category().message(error);
  }
}

} // namespace

unique_fd tcp_listen(const endpoint& where) {
  std::string problem;
  const auto addresses = resolve(where, problem);
  for (const auto* at = addresses.get(); at != nullptr; at = at->ai_next) {
    unique_fd socket(::socket(at->ai_family, SOCK_STREAM | socket_flags, 0));
    if (socket) {
      set_option(mark_private(socket.get()), SOL_SOCKET, SO_REUSEADDR, 1);
      if (::bind(socket.get(), at->ai_addr, at->ai_addrlen) == 0 &&
          ::listen(socket.get(), SOMAXCONN) == 0)
        return socket;
    }
    const int error = errno;
    problem = explain_socket_error(error);
    if (error == EADDRINUSE) // Another address of the name would give one HOST:PORT two owners.
      break;
  }
  throw input_error("cannot listen on " + to_string(where) + ": " + problem);
}

unique_fd tcp_connect(const endpoint& where, std::chrono::steady_clock::time_point deadline) {
  std::string problem;
  const auto addresses = resolve(where, problem);
  for (const auto* at = addresses.get(); at != nullptr; at = at->ai_next) {
    unique_fd socket(::socket(at->ai_family, SOCK_STREAM | socket_flags, 0));
    const int error = socket ? connect_by(socket.get(), *at, deadline) : errno;
    if (error == 0) {
      tune(socket.get());
      return socket;
    }
    if (problem.empty() || error == ECONNREFUSED)
      problem = error == EADDRNOTAVAIL ? "this host has no way there" : explain_socket_error(error);
  }
  throw gate_error("cannot reach " + to_string(where) + ": " + problem, false);
}

int tcp_probe(const endpoint& where, std::chrono::steady_clock::time_point deadline) {
  std::string problem;
  const auto addresses = resolve(where, problem);
  int result = EHOSTUNREACH;
  for (const auto* at = addresses.get(); at != nullptr && result != 0; at = at->ai_next) {
    const unique_fd socket(::socket(at->ai_family, SOCK_STREAM | socket_flags, 0));
    const int error = socket ? connect_by(socket.get(), *at, deadline) : errno;
    if (error == 0 || result != ECONNREFUSED)
      result = error;
  }
  return result;
}

void set_option(int socket, int level, int name, int value) {
  ::setsockopt(socket, level, name, &value, sizeof value);
}

unique_fd tcp_start_connecting(const endpoint& where) {
  std::string problem;
  const auto address = resolve(where, problem);
  unique_fd socket(address ? ::socket(address->ai_family, SOCK_STREAM | socket_flags, 0) : -1);
  if (!socket ||
      (::connect(socket.get(), address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS))
    return {};
  tune(socket.get());
  return socket;
}

unique_fd tcp_accept(int listener) {
  unique_fd socket(::accept4(listener, nullptr, nullptr, socket_flags));
  if (socket)
    tune(socket.get());
  return socket;
}

endpoint local_endpoint(int socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  char host[NI_MAXHOST];
  char port[NI_MAXSERV];
  if (::getsockname(socket, address, &size) != 0 ||
      ::getnameinfo(address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    throw_errno("cannot read a socket's address");
  return {host, static_cast<uint16_t>(std::stoi(port))};
}

} // namespace troupe
