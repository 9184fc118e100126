#pragma once

#include "model/data/byte_reader.hpp"
#include "model/data/decoded_file.hpp"

#include <string_view>

namespace troupe {

/// Whether a file that starts with `head` is in the IDX format, that of MNIST.
bool is_idx(std::string_view head);

/// Decodes a file for which `is_idx` holds.
decoded_file decode_idx(byte_reader& file, const decode_options& options);

} // namespace troupe
