#include "model/data/idx.hpp"

#include "model/data/stored_array.hpp"

#include <endian.h>

#include <bit>
#include <optional>

namespace troupe {
namespace {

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

} // namespace

bool is_idx(std::string_view head) {
  if (head.size() < 3 || head[0] != 0 || head[1] != 0 || !idx_type(head[2]))
    return false;
  // Small bare tokens can start in the same way, but go on with a zero.
  return head.size() == 3 || head[3] != 0;
}

decoded_file decode_idx(byte_reader& file, const decode_options& options) {
  array_layout layout{.format = file_format::idx, .header = "IDX header", .big_endian = true};
  std::array<char, 4> word = {};
  read_header(file, layout.header, word);
  layout.type = idx_type(word[2]).value();
  layout.sizes.resize(static_cast<unsigned char>(word[3]));
  check_dimensions(file, layout.header, layout.sizes.size());
  for (auto& size : layout.sizes) {
    read_header(file, layout.header, word);
    size = be32toh(std::bit_cast<uint32_t>(word));
  }
  return decode_elements(file, layout, options);
}

} // namespace troupe
