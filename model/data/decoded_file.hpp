#pragma once

#include "net/unique_fd.hpp"

#include <filesystem>
#include <stop_token>

namespace troupe {

/// Decodes a data file into a sealed `memfd` that every worker of a node can map. It needs no
/// libtorch and little memory of its own. Throws `input_error`, naming the file; also on `stop`.
unique_fd decode_data_file(const std::filesystem::path& file, const std::stop_token& stop = {});

} // namespace troupe
