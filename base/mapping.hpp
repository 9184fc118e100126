#pragma once

#include "base/unique_fd.hpp"

#include <memory>
#include <sys/mman.h>

namespace troupe {

/// Maps `bytes` of a file from `start` on: to read them, or if `shared` to write them for all who
/// map them. Throws `std::system_error` with `what`.
inline std::shared_ptr<char> map_file(int file, size_t bytes, const std::string& what,
                                      bool shared = false, size_t start = 0) {
  // Before Linux 6.7 a write-sealed file refuses MAP_SHARED. Unwritten pages are shared anyway.
  void* base = ::mmap(nullptr, bytes, shared ? PROT_READ | PROT_WRITE : PROT_READ,
                      shared ? MAP_SHARED : MAP_PRIVATE, file, static_cast<off_t>(start));
  if (base == MAP_FAILED)
    throw_errno(what);
  return {static_cast<char*>(base), [bytes](char* at) { ::munmap(at, bytes); }};
}

} // namespace troupe
