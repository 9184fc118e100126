#pragma once

#include "model/data/byte_reader.hpp"

#include <cstdint>
#include <filesystem>

namespace troupe {

/// Of a larger file only evenly spread pieces are checksummed.
inline constexpr uint64_t max_checksummed_bytes = uint64_t{16} << 30;

/// The CRC-32 of a file that is not gzipped, from `offset` to its end. It is remembered in
/// `folder`, if that can be written, until the file changes.
uint32_t file_checksum(const byte_reader& file, uint64_t offset,
                       const std::filesystem::path& folder);

} // namespace troupe
