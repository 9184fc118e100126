#pragma once

#include "troupe/collectives.hpp"

namespace troupe {

/// A hash of the tensors' shapes and types.
int64_t layout_mark(const std::vector<at::Tensor>& tensors);

/// Throws `input_error` on all ranks, unless they have the same mark. A process group would pair
/// up tensors of different shapes without noticing.
void require_same_layout(collectives& peers, int64_t mark);

} // namespace troupe
