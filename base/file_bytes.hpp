#pragma once

#include "base/unique_fd.hpp"

#include <string>

namespace troupe {

/// TMPDIR, or else /var/tmp, since /tmp is often memory too.
std::string scratch_folder();

/// A file there that has no name. Throws `std::system_error` with `what`.
unique_fd make_scratch_file(const std::string& what);

/// Memory, unless `bytes` are more than half of what is available. Then it maps a scratch file, of
/// which the kernel keeps in memory only what there is room for.
char* allocate_or_spill(size_t bytes);
void free_or_unmap(char* start);

template <class Char>
struct spilling_allocator {
  using value_type = Char;

  Char* allocate(size_t count) { return allocate_or_spill(count); }
  void deallocate(Char* start, size_t /*count*/) { free_or_unmap(start); }
  bool operator==(const spilling_allocator&) const = default;
};

/// The content of a file that may be as large as a model's whole state.
using file_bytes = std::basic_string<char, std::char_traits<char>, spilling_allocator<char>>;

} // namespace troupe
