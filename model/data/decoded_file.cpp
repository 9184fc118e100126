#include "model/data/decoded_file.hpp"

#include "model/data/byte_reader.hpp"
#include "model/data/idx.hpp"

#include <algorithm>
#include <array>

namespace troupe {
namespace {

/// What a file that is in no supported format seems to be, and what to do about it.
std::string describe_foreign(std::string_view head) {
  struct signature {
    size_t offset;
    std::string_view magic;
    const char* description;
  };
  constexpr auto signatures = std::to_array<signature>({
      {0, "PK\x03\x04", "a zip archive, so unpack it first"},
      {257, "ustar", "a tar archive, so unpack it first"},
      {0, "\x1f\x8b", "gzipped twice, so unpack it once"},
      {0, "BZh", "packed with bzip2, so unpack it first"},
      {0, "\xfd\x37zXZ", "packed with xz, so unpack it first"},
      {0, "\x28\xb5\x2f\xfd", "packed with zstd, so unpack it first"},
      {0, "\x93NUMPY", "a NumPy file"},
      {0, "version https://git-lfs", "a Git LFS pointer, so run `git lfs pull`"},
  });
  for (const auto& [offset, magic, description] : signatures)
    if (head.size() > offset && head.substr(offset).starts_with(magic))
      return description;
  const bool text = std::ranges::all_of(head, [](unsigned char byte) {
    return byte >= ' ' || byte == '\n' || byte == '\r' || byte == '\t';
  });
  return text ? "a text file" : "in an unknown format";
}

} // namespace

unique_fd decode_data_file(const std::filesystem::path& file, const std::stop_token& stop) {
  byte_reader reader(file, stop);
  if (reader.head().empty())
    reader.fail("the file is empty");
  if (is_idx(reader.head()))
    return decode_idx(reader);
  reader.fail("this is " + describe_foreign(reader.head()) +
              "; a data file must be in the IDX format, gzipped or not");
}

} // namespace troupe
