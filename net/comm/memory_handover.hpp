#pragma once

#include "net/comm/rendezvous.hpp"
#include "net/unique_fd.hpp"

#include <cstddef>

namespace troupe {

/// Rank 0 makes `bytes` of zeroed memory and hands it to the other ranks over a Unix socket.
/// Nothing gets a name in the file system, so nothing can outlive the processes.
/// Throws `interrupted` once the descriptor `stop` is readable.
unique_fd share_memory(rendezvous& keys, int rank, int size, size_t bytes, int stop);

} // namespace troupe
