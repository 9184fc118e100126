#include "base/file_bytes.hpp"

#include "base/mapping.hpp"
#include "base/memory.hpp"

#include <cstdlib>
#include <fcntl.h>
#include <map>
#include <mutex>
#include <unistd.h>

namespace troupe {
namespace {

/// Less than this is not worth asking the kernel about.
constexpr size_t least_spilled_bytes = size_t{16} << 20U;

std::mutex spilling;
std::map<char*, std::shared_ptr<char>> spilled;

} // namespace

std::string scratch_folder() {
  const char* given = std::getenv("TMPDIR");
  return given != nullptr && *given != '\0' ? given : "/var/tmp";
}

unique_fd make_scratch_file(const std::string& what) {
  // Not every file system has O_TMPFILE.
  auto path = scratch_folder() + "/troupe-XXXXXX";
  unique_fd file(::mkostemp(path.data(), O_CLOEXEC));
  if (!file || ::unlink(path.c_str()) != 0)
    throw_errno(what);
  return file;
}

char* allocate_or_spill(size_t bytes) {
  if (bytes < least_spilled_bytes || bytes <= static_cast<size_t>(available_memory()) / 2)
    return static_cast<char*>(::operator new(bytes));
  const auto what = "memory is short, and " + scratch_folder() + " (TMPDIR) cannot hold a copy";
  const auto file = make_scratch_file(what);
  // A write to a mapping that the disk has no room for would be fatal.
  if (errno = ::posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)); errno != 0)
    throw_errno(what);
  auto mapped = map_file(file.get(), bytes, what, true);
  const std::lock_guard lock(spilling);
  return spilled.emplace(mapped.get(), mapped).first->first;
}

void free_or_unmap(char* start) {
  if (const std::lock_guard lock(spilling); spilled.erase(start) == 0)
    ::operator delete(start);
}

} // namespace troupe
