#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace troupe {

using byte_span = std::span<std::byte>;

/// All but `opaque`, which stands for the bytes of any other type, can be reduced.
enum class data_type { opaque, uint8, float16, bfloat16, int32, float32, int64, float64 };

inline size_t size_of(data_type type) {
  using enum data_type;
  return type >= int64 ? 8 : type >= int32 ? 4 : type >= float16 ? 2 : 1;
}

/// Contiguous elements in the memory of the host or of a GPU.
struct buffer {
  std::byte* data = nullptr;
  size_t count = 0;
  data_type type = data_type::opaque;
  int device = -1;        ///< The CUDA device's index, or -1 for the host.
  void* stream = nullptr; ///< The CUDA stream whose queued work an operation must follow.
  /// Keeps the memory alive. A communicator holds it for as long as it may touch that.
  std::shared_ptr<const void> owner;

  byte_span bytes() const { return {data, count * size_of(type)}; }

  buffer slice(size_t first, size_t length) const {
    return {data + first * size_of(type), length, type, device, stream, owner};
  }

  /// One of `members` equal shares.
  buffer share(int member, int members) const {
    const auto length = count / static_cast<size_t>(members);
    return slice(static_cast<size_t>(member) * length, length);
  }

  template <class T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data), bytes().size() / sizeof(T)};
  }
};

/// A buffer on the host that owns `values`.
template <class T>
buffer host_buffer(std::vector<T> values, data_type type = data_type::opaque) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return {.data = reinterpret_cast<std::byte*>(owner->data()),
          .count = owner->size() * sizeof(T) / size_of(type),
          .type = type,
          .owner = owner};
}

} // namespace troupe
