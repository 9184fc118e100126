#pragma once

#include "net/comm/chunks.hpp"
#include "net/comm/memory_handover.hpp"

#include <cstdint>
#include <memory>

namespace at {
class Tensor; // NOLINT(readability-identifier-naming)
}

namespace troupe {

/// A tensor's storage, moved into a generation's memory beside its counterparts on the other
/// members. Another member's may be touched only once that member is known to have moved it.
class exposed_storage {
public:
  /// Extends `memory` from `start` on, which is a page boundary. The storage is then all zeros.
  /// Throws `std::system_error` and leaves it alone if there is no room.
  exposed_storage(const at::Tensor& tensor, int memory, size_t start, int rank, int size);
  exposed_storage(const exposed_storage&) = delete;
  exposed_storage& operator=(const exposed_storage&) = delete;

  /// Makes the storage private zeros, out of the reach of a frozen member that wakes up.
  ~exposed_storage();

  /// Where the next may start.
  size_t end() const { return end_; }

  bool contains(byte_span bytes) const;

  /// The same on members that mean the same `bytes` of the same storage.
  uint64_t signature(byte_span bytes) const;

  /// Where `member` has its counterpart of `bytes`.
  std::byte* counterpart(byte_span bytes, int member) const;

private:
  size_t offset_of(byte_span bytes) const;

  int rank_;
  size_t stride_;
  size_t end_;
  shared_mapping all_;
  std::shared_ptr<shared_mapping> own_; ///< The storage holds it too.
};

} // namespace troupe
