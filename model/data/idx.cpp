#include "model/data/idx.hpp"

#include "model/data/array_writer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <optional>

namespace troupe {
namespace {

/// A multiple of every element's size, and small enough to stay in the cache between passes.
constexpr size_t idx_chunk_bytes = size_t{256} << 10;

std::optional<element_type> idx_type(char code) {
  switch (code) {
  case 0x08:
    return element_type::u8;
  case 0x09:
    return element_type::i8;
  case 0x0b:
    return element_type::i16;
  case 0x0c:
    return element_type::i32;
  case 0x0d:
    return element_type::f32;
  case 0x0e:
    return element_type::f64;
  default:
    return std::nullopt;
  }
}

void from_big_endian(std::span<char> bytes, size_t width) {
  if (width == 1 || std::endian::native == std::endian::big)
    return;
  for (size_t at = 0; at < bytes.size(); at += width)
    std::ranges::reverse(bytes.subspan(at, width));
}

std::array<char, 4> read_idx_word(byte_reader& file) {
  std::array<char, 4> word = {};
  if (file.read(word) != word.size())
    file.fail("the file is truncated inside its IDX header; fetch it again");
  return word;
}

std::vector<int64_t> read_idx_sizes(byte_reader& file, size_t dimensions) {
  if (dimensions == 0 || dimensions > max_array_dimensions)
    file.fail(fmt::format("the IDX header has {} dimensions; 1 to {} are supported", dimensions,
                          max_array_dimensions));
  std::vector<int64_t> sizes(dimensions);
  for (auto& size : sizes) {
    auto word = read_idx_word(file);
    from_big_endian(word, word.size());
    size = std::bit_cast<uint32_t>(word);
  }
  return sizes;
}

/// The bytes of the elements that the header announces.
uint64_t claimed_bytes(const byte_reader& file, std::span<const int64_t> sizes, size_t width) {
  const auto shape = fmt::format("{}", fmt::join(sizes, " x "));
  if (std::ranges::count(sizes, 0) > 0)
    file.fail(fmt::format("the file holds no data: its IDX header says {}", shape));
  uint64_t bytes = width;
  for (const auto size : sizes)
    if (__builtin_mul_overflow(bytes, size, &bytes) || bytes > max_array_bytes)
      file.fail(fmt::format("the IDX header announces {} values, over the limit of {} GiB a file",
                            shape, max_array_bytes >> 30));
  if (bytes > file.size_bound())
    file.fail(fmt::format("the file is truncated: it is too small for the {} values that its IDX "
                          "header announces; fetch it again",
                          shape));
  return bytes;
}

} // namespace

bool is_idx(std::string_view head) {
  return head.size() >= 3 && head[0] == 0 && head[1] == 0 && idx_type(head[2]).has_value();
}

unique_fd decode_idx(byte_reader& file) {
  const auto magic = read_idx_word(file);
  const auto type = *idx_type(magic[2]);
  const auto sizes = read_idx_sizes(file, static_cast<unsigned char>(magic[3]));
  const auto total = claimed_bytes(file, sizes, size_of(type));

  array_writer array;
  std::vector<char> buffer(idx_chunk_bytes);
  for (uint64_t done = 0; done < total;) {
    const auto chunk = std::span(buffer).first(std::min<uint64_t>(buffer.size(), total - done));
    const auto count = file.read(chunk);
    done += count;
    if (count < chunk.size())
      file.fail(
          fmt::format("the file is truncated: it holds {} of the {} bytes that its IDX header "
                      "announces; fetch it again",
                      done, total));
    from_big_endian(chunk, size_of(type));
    array.append({chunk.data(), chunk.size()});
  }
  // Reading to the end also checks a gzip file's checksum.
  if (file.read(buffer) > 0)
    file.fail(fmt::format("stray bytes follow the {} values that the IDX header announces",
                          fmt::join(sizes, " x ")));
  return array.finish(type, sizes);
}

} // namespace troupe
