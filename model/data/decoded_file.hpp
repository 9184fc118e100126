#pragma once

#include "base/unique_fd.hpp"
#include "config/job_settings.hpp"

#include <cstdint>
#include <filesystem>
#include <stop_token>

namespace troupe {

/// A data file in the form that every worker of a node can map.
struct decoded_file {
  unique_fd array;  ///< Starts with an `array_header`.
  unique_fd source; ///< The user's file, if the elements stay there.

  /// Opens `array` in any process of this user, for as long as this object lives.
  std::string path() const;
};

struct decode_options {
  data_format format = data_format::automatic;
  bool labels = false; ///< Whether to fill in `array_header::labels`.
  std::stop_token stop;
  std::filesystem::path checksums; ///< A folder that remembers those of large files; may be empty.
  uint64_t map_from_bytes = uint64_t{64} << 20;   ///< A smaller file is copied.
  uint64_t disk_from_bytes = uint64_t{256} << 20; ///< A smaller copy is kept in memory.
};

/// Decodes any data file but a table. It needs no libtorch and little memory of its own.
/// Throws `input_error`, naming the file; also on `options.stop`.
decoded_file decode_data_file(const std::filesystem::path& file,
                              const decode_options& options = {});

class byte_reader;

/// The same, for a file that has been opened and not yet read.
decoded_file decode_data_file(byte_reader& file, const decode_options& options);

/// Whether `file` is text that `format` wants read as a table.
bool is_table(const byte_reader& file, data_format format);

} // namespace troupe
