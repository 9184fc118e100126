#pragma once

#include "model/data/array_header.hpp"
#include "model/data/byte_reader.hpp"
#include "model/data/decoded_file.hpp"

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Builds a decoded file, piece by piece: in memory, and once it is large in a nameless file in
/// `TMPDIR`. The shape comes last, so a format need not know it early.
class array_writer {
public:
  /// Failures are those of `origin`, which must outlive this.
  array_writer(const byte_reader& origin, file_format format, element_type type,
               const decode_options& options);

  /// Adds whole elements, in this machine's byte order.
  void append(std::string_view elements);

  /// Instead of `append`: the elements stay in `origin`, from `offset` to its end.
  void refer(uint64_t offset, uint32_t checksum);

  /// Gives the file up. `names` are for `mapped_array::names`.
  decoded_file finish(std::span<const int64_t> sizes, std::span<const std::string> names = {});

private:
  void summarize(std::string_view labels);
  void move_to_disk();

  const byte_reader& origin_;
  uint64_t disk_from_bytes_;
  decoded_file file_;
  array_header header_;
  uint64_t bytes_ = 0;
  bool on_disk_ = false;
  std::string failure_;    ///< What it means if writing fails.
  std::vector<bool> seen_; ///< For each class; empty unless the elements are labels.
};

} // namespace troupe
