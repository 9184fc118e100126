#include "model/data/stored_array.hpp"

#include "model/data/array_writer.hpp"
#include "model/data/file_checksum.hpp"
#include "model/data/mapped_array.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little);

/// A multiple of every element's size, and small enough to stay in the cache between passes.
constexpr size_t element_chunk_bytes = size_t{256} << 10;

std::string format_sizes(const array_layout& layout) {
  return fmt::format("{}", fmt::join(layout.sizes, " x "));
}

[[noreturn]] void refuse_stray_bytes(const byte_reader& file, const array_layout& layout) {
  file.fail(fmt::format("stray bytes follow the {} values that the {} announces",
                        format_sizes(layout), layout.header));
}

/// The bytes of the elements that the header announces.
uint64_t claimed_bytes(const byte_reader& file, const array_layout& layout, uint64_t limit) {
  if (std::ranges::count(layout.sizes, 0) > 0)
    file.fail(
        fmt::format("the file holds no data: its {} says {}", layout.header, format_sizes(layout)));
  uint64_t bytes = size_of(layout.type);
  bool overflow = false;
  for (const auto size : layout.sizes)
    overflow = overflow || __builtin_mul_overflow(bytes, size, &bytes);
  if (overflow || bytes > file.size_bound() - file.position())
    file.fail(fmt::format("the file is truncated: it is too small for the {} values that its {} "
                          "announces; fetch it again",
                          format_sizes(layout), layout.header));
  if (bytes > limit)
    file.fail(fmt::format(
        "the {} announces {} values, over the limit of {} GiB for a file that {}", layout.header,
        format_sizes(layout), limit >> 30,
        limit == max_mapped_bytes ? "is mapped" : "is gzipped, big-endian or in Fortran order"));
  return bytes;
}

/// The sizes of an array of `bytes`, once they are known to be all that there is.
std::vector<int64_t> final_sizes(const byte_reader& file, const array_layout& layout,
                                 uint64_t bytes) {
  if (!layout.sizes.empty())
    return layout.sizes;
  if (bytes % size_of(layout.type) != 0)
    file.fail("this is in an unknown format, or a token file that is truncated: it is neither "
              "text nor a whole number of 16-bit tokens");
  return {static_cast<int64_t>(bytes / size_of(layout.type))};
}

/// Reads `total` bytes, or if there are no sizes all the rest.
decoded_file copy_elements(byte_reader& file, const array_layout& layout, uint64_t total,
                           const decode_options& options) {
  const auto width = size_of(layout.type);
  array_writer array(file, layout.format, layout.type, options);
  std::vector<char> buffer(element_chunk_bytes);
  uint64_t done = 0;
  while (const auto count = file.read(buffer)) {
    done += count;
    if (!layout.sizes.empty() && done > total)
      refuse_stray_bytes(file, layout);
    const auto chunk = std::span(buffer).first(count - count % width);
    if (layout.big_endian && width > 1)
      for (size_t at = 0; at < chunk.size(); at += width)
        std::ranges::reverse(chunk.subspan(at, width));
    array.append({chunk.data(), chunk.size()});
  }
  if (!layout.sizes.empty() && done < total)
    file.fail(fmt::format("the file is truncated: it holds {} of the {} bytes that its {} "
                          "announces; fetch it again",
                          done, total, layout.header));
  return array.finish(final_sizes(file, layout, done));
}

decoded_file to_row_major(const byte_reader& file, const decoded_file& copy,
                          const decode_options& options) {
  const mapped_array columns(copy.path(), file.name());
  const auto sizes = columns.shape();
  const auto width = size_of(columns.type());
  std::vector<int64_t> strides = {static_cast<int64_t>(width)};
  for (const auto size : sizes)
    strides.push_back(strides.back() * size);

  array_writer rows(file, columns.format(), columns.type(), options);
  std::vector<int64_t> index(sizes.size());
  std::string chunk;
  int64_t offset = 0;
  for (auto left = columns.samples() * columns.sample_size(); left > 0; --left) {
    chunk.append(columns.elements() + offset, width);
    for (auto axis = sizes.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < sizes[axis])
        break;
      index[axis] = 0;
      offset -= strides[axis + 1];
    }
    if (chunk.size() == element_chunk_bytes || left == 1) {
      file.check_stop();
      rows.append(chunk);
      chunk.clear();
    }
  }
  return rows.finish(sizes);
}

} // namespace

void check_dimensions(const byte_reader& file, const char* header, size_t dimensions) {
  if (dimensions == 0 || dimensions > max_array_dimensions)
    file.fail(fmt::format("the {} has {} dimensions; 1 to {} are supported", header, dimensions,
                          max_array_dimensions));
}

void read_header(byte_reader& file, const char* header, std::span<char> out) {
  if (file.read(out) != out.size())
    file.fail(fmt::format("the file is truncated inside its {}; fetch it again", header));
}

decoded_file decode_elements(byte_reader& file, const array_layout& layout,
                             const decode_options& options) {
  const auto width = size_of(layout.type);
  const auto offset = file.position();
  const bool transposed =
      layout.column_major && std::ranges::count(layout.sizes, 1) + 1 < std::ssize(layout.sizes);
  const bool usable = !file.packed() && !transposed && (width == 1 || !layout.big_endian) &&
                      offset % width == 0 && !options.labels;
  const auto rest = file.size_bound() - offset;
  const auto total =
      layout.sizes.empty()
          ? rest
          : claimed_bytes(file, layout, usable ? max_mapped_bytes : max_converted_bytes);
  if (!usable || total < options.map_from_bytes) {
    auto copy = copy_elements(file, layout, total, options);
    return transposed ? to_row_major(file, copy, options) : std::move(copy);
  }
  if (total < rest)
    refuse_stray_bytes(file, layout);
  if (total > max_mapped_bytes)
    file.fail(fmt::format("the file is over the limit of {} GiB", max_mapped_bytes >> 30));
  const auto sizes = final_sizes(file, layout, total);
  array_writer array(file, layout.format, layout.type, options);
  array.refer(offset, file_checksum(file, offset, options.checksums));
  return array.finish(sizes);
}

} // namespace troupe
