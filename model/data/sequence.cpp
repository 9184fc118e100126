#include "model/data/sequence.hpp"

#include "model/data/array_writer.hpp"
#include "model/data/stored_array.hpp"
#include "model/data/text_reader.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe {
namespace {

constexpr uint32_t narrow_tokens_magic = 20240520;
constexpr uint32_t wide_tokens_magic = 20240801;

/// Wider tokens, read as 16-bit ones, have a small number in every second place, and not in the
/// others. Real 16-bit ones are alike in both.
element_type type_of_bare_tokens(std::string_view head) {
  constexpr size_t fewest_bytes = 256;
  constexpr uint16_t largest_high_half = 15; // A vocabulary of 2^20.
  if (head.size() < fewest_bytes)
    return element_type::u16;
  std::vector<std::array<uint16_t, 4>> groups(head.size() / 8);
  head.copy(reinterpret_cast<char*>(groups.data()), 8 * groups.size());
  std::array<uint16_t, 4> most = {};
  for (const auto& group : groups)
    for (size_t place = 0; place < group.size(); ++place)
      most[place] = std::max(most[place], group[place]);
  const auto high = std::max(most[1], most[3]);
  const auto larger = std::ranges::count_if(groups, [&](const auto& g) { return g[0] > high; });
  if (high > largest_high_half || 4 * larger < std::ssize(groups))
    return element_type::u16;
  return most[2] == 0 && most[3] == 0 ? element_type::i64 : element_type::u32;
}

} // namespace

bool has_token_header(std::string_view head) {
  uint32_t magic = 0;
  head.copy(reinterpret_cast<char*>(&magic), sizeof magic);
  return magic == narrow_tokens_magic || magic == wide_tokens_magic;
}

decoded_file decode_tokens(byte_reader& file, const decode_options& options) {
  array_layout layout{
      .format = file_format::tokens, .header = "llm.c header", .type = element_type::u16};
  if (has_token_header(file.head())) {
    std::array<uint32_t, 256> words = {};
    read_header(file, layout.header, {reinterpret_cast<char*>(words.data()), sizeof words});
    if (words[0] == wide_tokens_magic)
      layout.type = element_type::u32;
    else if (words[1] != 1)
      file.fail(fmt::format("this llm.c token file has version {}; 1 is supported", words[1]));
    layout.sizes = {words[2]};
  } else {
    layout.type = type_of_bare_tokens(file.head());
  }
  return decode_elements(file, layout, options);
}

decoded_file decode_text(byte_reader& file, const decode_options& options) {
  if (wide_encoding_of(file.head(), /*unmarked_utf16=*/false) == nullptr) {
    if (std::array<char, utf8_mark.size()> mark = {}; file.head().starts_with(utf8_mark))
      file.read(mark);
    if (file.position() == file.head().size())
      file.fail("the file is empty");
    return decode_elements(file, {.format = file_format::text}, options);
  }
  text_reader text(file);
  array_writer array(file, file_format::text, element_type::u8, options);
  int64_t size = 0;
  for (auto piece = text.next(); !piece.empty(); piece = text.next()) {
    array.append(piece);
    size += std::ssize(piece);
  }
  if (size == 0)
    file.fail("the file is empty");
  return array.finish(std::array{size});
}

} // namespace troupe
