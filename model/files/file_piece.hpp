#pragma once

#include <cstdint>

namespace troupe {

struct byte_range {
  uint64_t offset = 0;
  uint64_t bytes = 0;

  uint64_t end() const { return offset + bytes; }
};

/// Bytes of a file that were stored in one go.
struct file_piece {
  byte_range place;
  uint32_t crc32 = 0;
};

/// What the workers that each write a part of one file must be told of each other's.
struct part_outline {
  int index = 0;
  int count = 1;
  uint32_t layout = 0;       ///< A checksum of the tensors that they share out.
  uint64_t bytes = 0;        ///< Of this part.
  uint64_t header_bytes = 0; ///< Only the first part has the header, and knows the next number.
  uint64_t file_bytes = 0;
};

} // namespace troupe
