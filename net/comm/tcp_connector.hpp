#pragma once

#include "net/comm/communicator.hpp"
#include "net/comm/tcp_link.hpp"

namespace troupe {

/// By channel, and then by rank. A member has none to itself.
using link_table = std::vector<std::vector<std::unique_ptr<tcp_link>>>;

/// Links this member to all the others, each of which must prove the cluster key and that it is of
/// this generation. The port is open only until all have come.
///
/// Throws `interrupted` once the descriptor `stop` is readable, and `communication_error` if a
/// member cannot be reached. `unreached` is kept at a member whose link is missing.
link_table connect_links(const communicator_options& options, rendezvous& keys, int stop,
                         std::atomic<int>& unreached);

/// The error for a link to `peer`.
communication_error link_error(const communicator_options& options, int peer,
                               const std::string& cause);

} // namespace troupe
