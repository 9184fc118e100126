#pragma once

#include "model/data/array_header.hpp"
#include "model/data/byte_reader.hpp"
#include "model/data/decoded_file.hpp"

#include <vector>

namespace troupe {

/// How the elements lie in a user's file, as its header says.
struct array_layout {
  file_format format = file_format::idx;
  const char* header = ""; ///< For messages, such as "IDX header".
  element_type type = element_type::u8;
  std::vector<int64_t> sizes; ///< None for one dimension that lasts to the file's end.
  bool big_endian = false;
  bool column_major = false;
};

/// Fails unless a header's `dimensions` are supported.
void check_dimensions(const byte_reader& file, const char* header, size_t dimensions);

/// Fills `out` with the next bytes of a header, or fails.
void read_header(byte_reader& file, const char* header, std::span<char> out);

/// Decodes the rest of `file`. A large array that needs no conversion stays where it is.
decoded_file decode_elements(byte_reader& file, const array_layout& layout,
                             const decode_options& options);

} // namespace troupe
