#pragma once

#include "base/file_bytes.hpp"
#include "model/files/file_piece.hpp"
#include "model/files/safetensors.hpp"

namespace troupe {

/// One worker's copy of its part of a safetensors file. The only part of a file is that file.
struct file_part {
  part_outline outline;
  std::vector<byte_range> ranges; ///< Where the bytes belong, counted from the header's end.
  file_bytes bytes;               ///< The header if it has that, and then the ranges.

  struct stretch {
    uint64_t offset = 0; ///< In the file.
    std::string_view bytes;
  };

  /// All of it, in stretches of `most_bytes` at most, for a file with such a header.
  std::vector<stretch> cut(uint64_t header_bytes, size_t most_bytes) const;
};

/// For a file that one worker has made alone.
file_part whole_file(file_bytes bytes);

/// Some bytes of one of a file's tensors.
struct entry_span {
  size_t entry = 0;
  size_t begin = 0;
  size_t bytes = 0;
};

/// Makes part `index` of `count`. The first `common` entries are the same on all the workers, and
/// only the first part has any of the others.
class part_writer {
public:
  part_writer(const std::vector<safetensors_entry>& entries, const text_map& metadata,
              size_t common, int index, int count);

  /// This part's even share of the entries, but for those that are `sliced`.
  std::vector<entry_span> even_spans(const std::vector<bool>& sliced) const;

  void reserve(size_t bytes) { part_.bytes.reserve(part_.bytes.size() + bytes); }

  /// Spans are to come in the order of the file.
  void append(size_t entry, size_t begin, std::string_view bytes);

  file_part finish();

private:
  std::vector<uint64_t> starts_{0}; ///< Of each entry, and then the end.
  size_t common_;
  file_part part_;
};

/// A checksum of the names, types and sizes of the first `count` entries.
uint32_t layout_of(const std::vector<safetensors_entry>& entries, size_t count);

} // namespace troupe
