#pragma once

#include "net/comm/chunks.hpp"
#include "net/comm/communicator.hpp"

#include <c10/core/ScalarType.h>

#include <cstdint>

namespace troupe {

/// The bytes of a contiguous tensor. Throws `std::invalid_argument` if it is on a GPU.
byte_span host_bytes(const at::Tensor& tensor);

/// A collective on a CPU tensor, as plain bytes.
struct host_operation {
  /// Both throw `std::invalid_argument` if the tensor is on a GPU.
  static host_operation all_reduce(const at::Tensor& tensor, reduction how);
  static host_operation broadcast(const at::Tensor& tensor, int root);

  bool is_broadcast() const { return root >= 0; }

  /// Everything that members must agree on.
  uint64_t signature() const;

  /// Whether to split the work by segments, which moves fewer bytes but takes one more round.
  bool pays_to_split(int members) const;

  byte_span data;
  c10::ScalarType type = c10::ScalarType::Byte;
  reduction how = reduction::sum;
  int root = -1;
};

/// The error for two members whose signatures differ.
collective_mismatch disagreement(int rank, int other);

} // namespace troupe
