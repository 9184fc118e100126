#include "net/comm/host_operation.hpp"

#include <ATen/core/Tensor.h>

namespace troupe {

byte_span host_bytes(const at::Tensor& tensor) {
  if (!tensor.is_cpu())
    throw std::invalid_argument("a tensor on " + tensor.device().str() +
                                " cannot travel between CPU workers");
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

host_operation host_operation::all_reduce(const at::Tensor& tensor, reduction how) {
  return {.data = host_bytes(tensor), .type = tensor.scalar_type(), .how = how};
}

host_operation host_operation::broadcast(const at::Tensor& tensor, int root) {
  return {.data = host_bytes(tensor), .type = tensor.scalar_type(), .root = root};
}

uint64_t host_operation::signature() const {
  const auto kind = is_broadcast() ? 3 + static_cast<uint64_t>(root) : static_cast<uint64_t>(how);
  return (uint64_t{data.size()} << 24) ^ (kind << 8) ^ static_cast<uint64_t>(type);
}

bool host_operation::pays_to_split(int members) const {
  // Between two members, splitting moves just as many bytes, and only shares the arithmetic.
  constexpr size_t small_exchange_bytes = size_t{128} << 10;
  return members > (how == reduction::fixed_point_sum ? 1 : 2) &&
         data.size() * static_cast<size_t>(members) > small_exchange_bytes;
}

collective_mismatch disagreement(int rank, int other) {
  return collective_mismatch("ranks " + std::to_string(rank) + " and " + std::to_string(other) +
                             " disagree on the kind, type or size of a collective");
}

} // namespace troupe
