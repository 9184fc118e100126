#pragma once

#include "base/unique_fd.hpp"
#include "net/comm/rendezvous.hpp"

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

namespace troupe {

/// Rank 0 makes `bytes` of zeroed memory, and the other ranks open it through /proc. It has no name
/// in the file system, so it cannot outlive the processes.
unique_fd share_memory(rendezvous& keys, int rank, size_t bytes);

std::shared_ptr<std::byte> map_shared(int memory, size_t bytes, size_t start = 0);

/// A member's block in a generation's memory, beside its counterparts of the other members.
/// Another member's may be touched only once that member is known to have made it.
class shared_block {
public:
  /// Extends `memory` from `start` on, which is a page boundary. The block is all zeros.
  /// Throws `std::system_error` if there is no room.
  shared_block(size_t bytes, int memory, size_t start, int rank, int size);
  shared_block(const shared_block&) = delete;
  shared_block& operator=(const shared_block&) = delete;

  /// Makes the block private zeros, out of the reach of a frozen member that wakes up.
  ~shared_block();

  /// For one call. The result may outlive this object, and its pages are freed when it is dropped.
  std::shared_ptr<std::byte> lend();
  bool is_unused() const { return lent_.expired(); }

  /// Where the next may start.
  size_t end() const { return end_; }

  /// As `transport::find_shared`.
  std::optional<uint64_t> find(std::byte* address, std::span<std::byte*> counterparts) const;

private:
  size_t rank_;
  size_t stride_;
  size_t end_;
  std::shared_ptr<std::byte> all_;
  std::shared_ptr<std::byte> own_;
  std::weak_ptr<std::byte> lent_;
};

} // namespace troupe
