#pragma once

#include "base/unique_fd.hpp"

#include <netinet/in.h>
#include <string>
#include <sys/socket.h>

namespace troupe::testing {

/// A loopback port for a server that cannot be told to pick one. While this lives the system gives
/// it to nobody else, but a server that sets `SO_REUSEADDR` can listen on it.
class reserved_port {
public:
  reserved_port() : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const int on = 1;
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        ::bind(socket_.get(), generic, size) != 0 ||
        ::getsockname(socket_.get(), generic, &size) != 0)
      throw_errno("cannot reserve a port");
    port_ = ntohs(address.sin_port);
  }

  std::string number() const { return std::to_string(port_); }
  std::string address() const { return "127.0.0.1:" + number(); }

private:
  unique_fd socket_;
  uint16_t port_ = 0;
};

} // namespace troupe::testing
