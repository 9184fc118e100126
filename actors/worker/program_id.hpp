#pragma once

#include <cstdint>

namespace troupe {

/// A checksum of this program's machine code, which is the same wherever the file is copied.
uint32_t program_id();

} // namespace troupe
