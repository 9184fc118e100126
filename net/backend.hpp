#pragma once

#include <chrono>

namespace troupe {

/// How tensors travel between the members of a generation.
enum class backend { shared_memory, gloo, nccl };

/// How long a member waits for NCCL's abort to end before it leaves the rest to a thread.
inline constexpr std::chrono::seconds nccl_abort_patience{2};

inline const char* name_of(backend kind) {
  return kind == backend::nccl ? "nccl" : kind == backend::gloo ? "gloo" : "shared-memory";
}

} // namespace troupe
