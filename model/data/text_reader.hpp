#pragma once

#include "base/encoding.hpp"
#include "model/data/byte_reader.hpp"

#include <string>
#include <string_view>

namespace troupe {

inline constexpr std::string_view utf8_mark = "\xef\xbb\xbf";

/// Whether a file that starts with `head` is text, in any encoding.
bool is_text(std::string_view head, bool unmarked_utf16);

/// Reads a file from its start, without its byte order mark. UTF-16 and UTF-32 become UTF-8.
class text_reader {
public:
  explicit text_reader(byte_reader& file);

  /// The next piece, valid until the next call; empty at the end.
  std::string_view next();

private:
  byte_reader& file_;
  const char* encoding_; ///< Null if bytes pass as they are.
  std::string stored_;   ///< Read, and not yet converted.
  std::string converted_;
};

} // namespace troupe
