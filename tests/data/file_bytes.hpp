#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <iconv.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

/// The bytes of data files, as other programs write them.
namespace troupe::testing {

template <class T>
std::string bytes_of(const std::vector<T>& values, bool big_endian = false) {
  std::string bytes;
  for (const T value : values) {
    auto word = std::bit_cast<std::array<char, sizeof value>>(value);
    if (big_endian)
      std::ranges::reverse(word);
    bytes.append(word.data(), word.size());
  }
  return bytes;
}

inline std::string gzip(std::string bytes) {
  constexpr int gzip_wrapper = 16;
  z_stream stream = {};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + gzip_wrapper, 8, Z_DEFAULT_STRATEGY);
  std::string packed(::deflateBound(&stream, bytes.size()) + 16, '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  ::deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  ::deflateEnd(&stream);
  return packed;
}

/// UTF-8 `text` in another encoding.
inline std::string encoded(std::string text, const char* encoding) {
  std::string bytes(4 * text.size(), '\0');
  iconv_t converter = ::iconv_open(encoding, "UTF-8");
  char* from = text.data();
  char* to = bytes.data();
  size_t unread = text.size();
  size_t room = bytes.size();
  ::iconv(converter, &from, &unread, &to, &room);
  ::iconv_close(converter);
  if (unread > 0)
    throw std::invalid_argument(std::string("this text has no form in ") + encoding);
  return bytes.substr(0, bytes.size() - room);
}

/// The start of a .npy file that has `literal` as its description.
inline std::string npy_described(std::string literal, char version = 1) {
  const size_t length_bytes = version == 1 ? 2 : 4;
  const auto start = std::string("\x93NUMPY") + version + '\0';
  literal.append(63 - (start.size() + length_bytes + literal.size()) % 64, ' ').push_back('\n');
  return start + bytes_of(std::vector{literal.size()}).substr(0, length_bytes) + literal;
}

inline std::string npy_start(std::string_view type, const std::vector<int64_t>& shape,
                             bool fortran = false, char version = 1) {
  return npy_described(fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}{}), }}",
                                   type, fortran ? "True" : "False", fmt::join(shape, ", "),
                                   shape.size() == 1 ? "," : ""),
                       version);
}

/// The start of a token file of llm.c, for tokens of 32 bits if `wide`.
inline std::string llm_c_start(size_t tokens, bool wide) {
  std::vector<uint32_t> words = {wide ? 20240801U : 20240520U, wide ? 7U : 1U,
                                 static_cast<uint32_t>(tokens)};
  words.resize(256);
  return bytes_of(words);
}

} // namespace troupe::testing
