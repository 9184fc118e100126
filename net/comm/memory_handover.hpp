#pragma once

#include "net/comm/rendezvous.hpp"
#include "net/unique_fd.hpp"

#include <cstddef>

namespace troupe {

/// Rank 0 makes `bytes` of zeroed memory and hands it to the other ranks over a Unix socket.
/// Nothing gets a name in the file system, so nothing can outlive the processes.
/// Throws `interrupted` once the descriptor `stop` is readable.
unique_fd share_memory(rendezvous& keys, int rank, int size, size_t bytes, int stop);

/// Such memory, mapped.
class shared_mapping {
public:
  shared_mapping(int memory, size_t bytes, size_t start = 0);
  shared_mapping(const shared_mapping&) = delete;
  shared_mapping& operator=(const shared_mapping&) = delete;
  ~shared_mapping();

  std::byte* base() const { return base_; }

  /// Puts zeros that no other process sees at the same addresses.
  void make_private() noexcept;

private:
  std::byte* base_;
  size_t bytes_;
};

} // namespace troupe
