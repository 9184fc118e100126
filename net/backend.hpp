#pragma once

namespace troupe {

/// How tensors travel between the members of a generation.
enum class backend { shared_memory, gloo, nccl };

inline const char* name_of(backend kind) {
  return kind == backend::nccl ? "nccl" : kind == backend::gloo ? "gloo" : "shared-memory";
}

} // namespace troupe
