#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

namespace troupe {

/// How tensors travel between the members of a generation.
enum class backend { shared_memory, tcp, nccl };

/// How long a member waits for NCCL's abort to end before it leaves the rest to a thread.
inline constexpr std::chrono::seconds nccl_abort_patience{2};

/// What a cluster's settings say about TCP links.
struct link_settings {
  bool encrypts = true;
  int64_t silence_ms = 10'000; ///< A link is dead if its peer's host has not answered for so long.
};

inline const char* name_of(backend kind) {
  return kind == backend::nccl ? "nccl" : kind == backend::tcp ? "tcp" : "shared-memory";
}

/// PyTorch's users know the back end between CPU nodes as `gloo`.
inline std::optional<backend> backend_named(std::string_view name) {
  for (const auto kind : {backend::shared_memory, backend::tcp, backend::nccl})
    if (name == name_of(kind))
      return kind;
  return name == "gloo" ? std::optional(backend::tcp) : std::nullopt;
}

} // namespace troupe
