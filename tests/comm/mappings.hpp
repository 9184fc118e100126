#pragma once

#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

namespace troupe::testing {

/// Whether other processes could see a write to `address`.
inline bool is_shared_memory(const void* address) {
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::string rights;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> rights;
    if (begin <= wanted && wanted < end)
      return rights.ends_with('s');
  }
  return false;
}

} // namespace troupe::testing
