#pragma once

#include "model/data/byte_reader.hpp"
#include "model/data/decoded_file.hpp"

#include <string_view>

/// Files for language models, which decode to one dimension.
namespace troupe {

/// Whether a file that starts with `head` is a token file of llm.c.
bool has_token_header(std::string_view head);

/// Decodes llm.c's tokens, or else bare ones of 16, 32 or 64 bits.
decoded_file decode_tokens(byte_reader& file, const decode_options& options);

/// The bytes of any text, without its byte order mark. UTF-16 and UTF-32 with one become UTF-8.
decoded_file decode_text(byte_reader& file, const decode_options& options);

} // namespace troupe
