#include "base/encoding.hpp"

#include <iconv.h>
#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>

#include <array>
#include <cstdint>

namespace troupe {

const char* wide_encoding_of(std::string_view head, bool unmarked_utf16) {
  constexpr std::array<const char*, 5> names{nullptr, "UTF-16LE", "UTF-16BE", "UTF-32LE",
                                             "UTF-32BE"};
  // RapidJSON goes by a mark, or by two Latin characters, which a heading may not start with.
  for (size_t at = 0; at < std::min<size_t>(head.size(), unmarked_utf16 ? 256 : 1); at += 2) {
    const auto four = std::string(head.substr(at, 4)) + "    "; // It wants so many.
    rapidjson::MemoryStream bytes(four.data(), 4);
    const rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> text(bytes);
    const bool is_utf16 =
        text.GetType() == rapidjson::kUTF16LE || text.GetType() == rapidjson::kUTF16BE;
    if (text.HasBOM() ? at == 0 : unmarked_utf16 && is_utf16)
      return names.at(text.GetType());
  }
  return nullptr;
}

std::string take_as_utf8(std::string_view& bytes, const char* encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return {};
  std::string text(3 * bytes.size(), '\0');
  auto* from = const_cast<char*>(bytes.data());
  auto* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  ::iconv(converter, &from, &unread, &to, &room);
  ::iconv_close(converter);
  bytes.remove_prefix(bytes.size() - unread);
  text.resize(text.size() - room);
  return text;
}

} // namespace troupe
