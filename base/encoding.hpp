#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// The name that iconv has for the encoding of `head`, or null for any that extends ASCII.
/// Without a byte order mark UTF-16 looks like bare tokens, so it is known only on request.
const char* wide_encoding_of(std::string_view head, bool unmarked_utf16);

/// Takes as much from the front of `bytes` as is whole characters of `encoding`, and returns that
/// as UTF-8.
std::string take_as_utf8(std::string_view& bytes, const char* encoding);

} // namespace troupe
