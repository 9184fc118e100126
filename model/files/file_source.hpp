#pragma once

#include "model/files/file_piece.hpp"
#include "model/files/safetensors.hpp"

#include <functional>

namespace troupe {

/// Where some bytes of a file are wanted.
struct landing {
  byte_range from;
  /// Is given them in order, with how many have come before.
  std::function<void(size_t done, std::string_view bytes)> take;
};

/// A safetensors file that is fetched in blocks, so that it is never in memory as a whole.
class file_source {
public:
  /// Several threads may call it at once.
  using fetcher = std::function<std::string(size_t block)>;

  /// The `blocks` follow each other from the file's start to its end.
  file_source(std::vector<byte_range> blocks, fetcher fetch)
      : blocks_(std::move(blocks)), fetch_(std::move(fetch)) {}

  /// For a file in memory, which must outlive this.
  template <std::convertible_to<std::string_view> Bytes>
  file_source(const Bytes& whole) // NOLINT(google-explicit-constructor): bytes are a source.
      : whole_(whole), blocks_{{0, whole_.size()}} {}

  /// As `parse_safetensors`.
  safetensors_index index(const std::string& subject) const;

  /// Fetches only the blocks that are needed, a few at a time. The landings must not overlap, and
  /// are called on this thread.
  void read(std::vector<landing> landings) const;

private:
  uint64_t size() const { return blocks_.empty() ? 0 : blocks_.back().end(); }
  std::string start(uint64_t bytes) const;

  std::string_view whole_;
  std::vector<byte_range> blocks_;
  fetcher fetch_;
};

} // namespace troupe
