#pragma once

#include "base/unique_fd.hpp"
#include "net/endpoint.hpp"

#include <chrono>

// TCP sockets. They are made here because Asio cannot make them close-on-exec at once,
// and an agent forks at any moment. All are non-blocking.

namespace troupe {

/// A listening socket. Throws `input_error`.
unique_fd tcp_listen(const endpoint& where);

/// A connection to the first address of `where` that takes it. Throws `gate_error`.
unique_fd tcp_connect(const endpoint& where, std::chrono::steady_clock::time_point deadline);

/// Connects and hangs up. Returns 0, or why it could not, as an `errno`.
int tcp_probe(const endpoint& where, std::chrono::steady_clock::time_point deadline);

/// A connection to a numeric address that may still be on its way; or none, with `errno` set.
unique_fd tcp_start_connecting(const endpoint& where);

void set_option(int socket, int level, int name, int value);

/// The next waiting connection; or none, with `errno` set.
unique_fd tcp_accept(int listener);

/// This end of a socket, as a numeric address.
endpoint local_endpoint(int socket);

} // namespace troupe
