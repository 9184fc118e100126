#pragma once

#include <cstdint>

namespace troupe {

/// A checksum of the code and constants of this program and of its libtroupe.so, if it has one. It
/// is the same wherever the files are copied or installed.
uint32_t program_id();

/// Whether one of those files has been deleted or rebuilt since this process started.
bool program_was_replaced();

} // namespace troupe
