#pragma once

#include "model/data/byte_reader.hpp"
#include "model/data/decoded_file.hpp"

#include <string_view>

namespace troupe {

/// Whether a file that starts with `head` was written by `numpy.save`.
bool is_npy(std::string_view head);

/// Decodes a file for which `is_npy` holds.
decoded_file decode_npy(byte_reader& file, const decode_options& options);

} // namespace troupe
