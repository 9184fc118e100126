#pragma once

#include "net/comm/collective.hpp"

namespace troupe {

/// One element-wise combination of equally long arrays.
struct fold_task {
  data_type type;
  reduction how;
  std::span<std::byte* const> inputs;  ///< Combined from first to last.
  std::span<std::byte* const> outputs; ///< Each gets the result, and may be an input.
  size_t bytes;
};

/// Does `task` in one pass, with vector instructions. 16-bit floats are added as 32-bit ones.
void fold(const fold_task& task);

} // namespace troupe
