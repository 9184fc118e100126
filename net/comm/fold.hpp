#pragma once

#include "net/comm/communicator.hpp"

#include <c10/core/ScalarType.h>

#include <cstddef>
#include <span>

namespace troupe {

/// One element-wise combination of equally long arrays.
struct fold_task {
  c10::ScalarType type;
  reduction how;
  std::span<const std::byte* const> inputs; ///< Combined from first to last.
  std::span<std::byte* const> outputs;      ///< Each gets the result, and may be an input.
  size_t bytes;
};

/// Does `task` in one pass, with vector instructions. 16-bit floats are added as 32-bit ones.
void fold(const fold_task& task);

} // namespace troupe
