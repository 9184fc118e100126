#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace troupe {

enum class element_type : uint32_t { u8, i8, i16, i32, f32, f64, u16, u32, i64, u64, f16, boolean };

/// The bytes of one element.
constexpr size_t size_of(element_type type) {
  constexpr std::array<size_t, 12> sizes = {1, 1, 2, 4, 4, 8, 2, 4, 8, 8, 2, 1};
  return sizes[static_cast<size_t>(type)];
}

constexpr bool is_real(element_type type) {
  return type == element_type::f16 || type == element_type::f32 || type == element_type::f64;
}

/// The element at `bytes`, which need not be aligned.
double element_value(element_type type, const char* bytes);

enum class file_format : uint32_t { idx, npy, table, text, tokens };

constexpr const char* name_of(file_format format) {
  constexpr std::array names = {"idx", "npy", "table", "text", "tokens"};
  return names[static_cast<size_t>(format)];
}

/// The most bytes of a file that is mapped where it lies.
inline constexpr uint64_t max_mapped_bytes = uint64_t{16} << 40;

/// The most bytes that a file may be unpacked or converted to.
inline constexpr uint64_t max_converted_bytes = uint64_t{64} << 30;

/// The most dimensions of a data file, the one that counts samples included.
inline constexpr size_t max_array_dimensions = 8;

inline constexpr int64_t max_classes = int64_t{1} << 20;

/// What one pass over labels found, so that no worker has to make another.
struct label_summary {
  double least = 0;
  double most = 0;
  int64_t distinct = 0; ///< Among those from 0 to `max_classes` - 1.
  bool whole = true;    ///< False if one has a fraction or is not finite.
};

/// Whether each label could be the number of a class.
constexpr bool can_be_classes(const label_summary& labels) {
  return labels.whole && labels.least >= 0 && labels.most < max_classes;
}

/// Whether the labels look like classes' numbers, rather than like prices or ages.
constexpr bool looks_numbered(const label_summary& labels, int64_t samples) {
  const bool dense = labels.least <= 1 && 2 * static_cast<double>(labels.distinct) > labels.most &&
                     samples >= 2 * labels.distinct;
  return can_be_classes(labels) && (labels.most < 16 || dense);
}

/// What changes when a file is written to.
struct file_stamp {
  int64_t size = 0;
  int64_t written_ns = 0;

  bool operator==(const file_stamp&) const = default;
};

/// Throws `std::system_error`.
file_stamp stamp_of(int fd);

/// Where the elements are, if they stay in the user's file.
struct array_source {
  std::array<char, 48> path = {}; ///< Opens the very file that was checked; empty for none.
  uint64_t offset = 0;
  file_stamp stamp;
};

/// The start of a decoded file, whatever format it came from. Unless they are in `source`, the
/// elements follow at `elements_offset`. They are row-major and in this machine's byte order.
/// The file ends with its names, each closed by a zero byte.
struct array_header {
  static constexpr uint64_t current_version = 0x74726f7570650002; // "troupe", then the version.
  static constexpr size_t elements_offset = 4096;

  uint64_t version = current_version;
  file_format format = file_format::idx;
  element_type type = element_type::u8;
  uint32_t dimensions = 0;
  uint32_t checksum = 0; ///< The CRC-32 of the elements.
  std::array<int64_t, max_array_dimensions> sizes = {};
  uint64_t names_bytes = 0;
  label_summary labels;
  array_source source;
};

} // namespace troupe
