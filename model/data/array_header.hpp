#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace troupe {

enum class element_type : uint32_t { u8, i8, i16, i32, f32, f64 };

/// The bytes of one element.
constexpr size_t size_of(element_type type) {
  constexpr std::array<size_t, 6> sizes = {1, 1, 2, 4, 4, 8};
  return sizes[static_cast<size_t>(type)];
}

/// The most bytes that one data file may decode to. They stay in memory.
inline constexpr uint64_t max_array_bytes = uint64_t{16} << 30;

/// The most dimensions of a data file, the one that counts samples included.
inline constexpr size_t max_array_dimensions = 8;

/// The start of a decoded file, whatever format it came from. The elements follow at
/// `elements_offset`, row-major and in this machine's byte order.
struct array_header {
  static constexpr uint64_t current_format = 0x74726f7570650001; // "troupe", then the version.
  static constexpr size_t elements_offset = 4096;

  uint64_t format = current_format;
  element_type type = element_type::u8;
  uint32_t dimensions = 0;
  std::array<int64_t, max_array_dimensions> sizes = {};
  uint64_t checksum = 0; ///< The CRC-32 of the elements.
};

} // namespace troupe
