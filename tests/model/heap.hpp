#pragma once

#include <malloc.h>

#include <cstdint>

namespace troupe::testing {

inline int64_t allocated_bytes() {
  const auto heap = ::mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

} // namespace troupe::testing
