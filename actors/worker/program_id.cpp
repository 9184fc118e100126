#include "actors/worker/program_id.hpp"

#include "base/installation.hpp"

#include <algorithm>
#include <link.h>
#include <span>
#include <sys/stat.h>
#include <utility>
#include <zlib.h>

namespace troupe {
namespace {

struct code_checksum {
  uLong sum = 0;
  bool at_program = true; ///< The loader lists the program first.
};

/// Code and constants. A first segment without code holds the file's header and its search path,
/// which stripping and installing change.
bool decides_behaviour(const ElfW(Phdr) & segment) {
  return segment.p_type == PT_LOAD && (segment.p_flags & PF_W) == 0 &&
         ((segment.p_flags & PF_X) != 0 || segment.p_offset != 0);
}

int add_code_of(dl_phdr_info* object, size_t, void* state) {
  auto& checksum = *static_cast<code_checksum*>(state);
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const auto here = reinterpret_cast<uintptr_t>(&add_code_of) - object->dlpi_addr;
  const bool is_program = std::exchange(checksum.at_program, false);
  const bool is_troupe = std::ranges::any_of(segments, [&](const auto& segment) {
    return here >= segment.p_vaddr && here < segment.p_vaddr + segment.p_filesz;
  });
  if (!is_program && !is_troupe)
    return 0;
  for (const auto& segment : segments) {
    if (!decides_behaviour(segment))
      continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* start = reinterpret_cast<const Bytef*>(object->dlpi_addr + segment.p_vaddr);
    checksum.sum = ::crc32_z(checksum.sum, start, segment.p_filesz);
  }
  return 0;
}

/// 0 if the file is gone. The number of a file that is mapped is never given to another.
ino_t inode_of_library() {
  struct stat facts{};
  return ::stat(own_library().c_str(), &facts) == 0 ? facts.st_ino : 0;
}

} // namespace

uint32_t program_id() {
  code_checksum checksum;
  ::dl_iterate_phdr(add_code_of, &checksum);
  return static_cast<uint32_t>(checksum.sum);
}

bool program_was_replaced() {
  static const auto first_inode = inode_of_library();
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored)
             .string()
             .ends_with(" (deleted)") ||
         (own_library() != own_program() && inode_of_library() != first_inode);
}

} // namespace troupe
