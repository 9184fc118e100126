#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace troupe {

/// A host, by name or address, and a TCP port.
struct endpoint {
  std::string host;
  uint16_t port = 0;
};

/// Reads `HOST:PORT` or `[IPV6]:PORT`. Throws `input_error`.
endpoint parse_endpoint(std::string_view text);

/// The form that `parse_endpoint` reads.
std::string to_string(const endpoint& where);

inline bool is_loopback(std::string_view address) {
  return address.starts_with("127.") || address == "::1" || address == "localhost";
}

} // namespace troupe
