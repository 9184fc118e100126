#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace troupe {

using byte_span = std::span<std::byte>;

/// Cuts a tensor's bytes into chunks of bounded size, and each chunk into a segment for each
/// member. Every cut falls between elements. A chunk or segment past the end is empty.
class chunks {
public:
  /// Chunks of about `limit` bytes, never more.
  chunks(byte_span data, size_t limit, int members = 1)
      : data_(data), members_(static_cast<size_t>(members)),
        lane_(limit / members_ / alignment * alignment) {}

  /// At least one, so that members also meet over an empty tensor.
  size_t count() const { return std::max<size_t>(1, covering(data_, lane_ * members_)); }

  /// The size of the largest segment there can be.
  size_t lane() const { return lane_; }

  byte_span chunk(size_t index) const { return cut(data_, index, lane_ * members_); }

  byte_span segment(size_t index, int member) const {
    return share_of(chunk(index), member, static_cast<int>(members_));
  }

  /// The segment of `member`, were `whole` one chunk.
  static byte_span share_of(byte_span whole, int member, int members) {
    return cut(whole, static_cast<size_t>(member),
               covering(whole, static_cast<size_t>(members) * alignment) * alignment);
  }

private:
  static constexpr size_t alignment = 128;

  static size_t covering(byte_span all, size_t length) {
    return (all.size() + length - 1) / length;
  }

  static byte_span cut(byte_span all, size_t index, size_t length) {
    const auto start = std::min(index * length, all.size());
    return all.subspan(start, std::min(length, all.size() - start));
  }

  byte_span data_;
  size_t members_;
  size_t lane_;
};

} // namespace troupe
