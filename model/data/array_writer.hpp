#pragma once

#include "model/data/array_header.hpp"
#include "net/unique_fd.hpp"

#include <span>
#include <string_view>

namespace troupe {

/// Builds a decoded file, piece by piece. The shape comes last, so a format need not know it early.
class array_writer {
public:
  array_writer();

  /// Adds elements, in this machine's byte order.
  void append(std::string_view elements);

  /// Seals the file and gives it up.
  unique_fd finish(element_type type, std::span<const int64_t> sizes);

private:
  unique_fd fd_;
  array_header header_;
};

} // namespace troupe
