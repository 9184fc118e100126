#include "actors/worker/program_id.hpp"

#include <link.h>
#include <span>
#include <zlib.h>

namespace troupe {

uint32_t program_id() {
  uLong checksum = 0;
  ::dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* result) {
        auto& sum = *static_cast<uLong*>(result);
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
          const auto* code = reinterpret_cast<const Bytef*>(object->dlpi_addr + segment.p_vaddr);
          if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0)
            sum = ::crc32_z(sum, code, segment.p_filesz);
        }
        return 1; // The program itself comes first, and its libraries do not count.
      },
      &checksum);
  return static_cast<uint32_t>(checksum);
}

} // namespace troupe
