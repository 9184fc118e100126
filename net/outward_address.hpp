#pragma once

#include <cstdint>
#include <string>

namespace troupe {

/// The address to give peers, for a process that reaches its supervisor's `port` from `local`.
/// That is `local`, unless it is loopback and other hosts can join that supervisor too.
std::string outward_address(const std::string& local, uint16_t port);

} // namespace troupe
