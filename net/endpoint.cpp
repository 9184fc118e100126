#include "net/endpoint.hpp"

#include "base/errors.hpp"

#include <algorithm>
#include <charconv>

namespace troupe {

endpoint parse_endpoint(std::string_view text) {
  const auto refuse = [&](const char* why) {
    return input_error("\"" + std::string(text) + "\" is not HOST:PORT: " + why);
  };
  const auto colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']'))
    throw refuse("it has no port");

  auto host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']'))
    host = host.substr(1, host.size() - 2);
  else if (host.find(':') != std::string_view::npos && host.find('/') == std::string_view::npos)
    throw refuse("an IPv6 address goes in brackets, as in [::1]:7400");
  if (host.empty())
    throw refuse("it has no host");
  if (std::ranges::any_of(host, [](char c) { return c <= ' ' || c > '~' || c == '/'; }))
    throw refuse("the host must be a name or an IP address");

  const auto digits = text.substr(colon + 1);
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), port);
  if (error != std::errc() || end != digits.data() + digits.size())
    throw refuse("the port must be a number from 0 to 65535");
  return {std::string(host), port};
}

std::string to_string(const endpoint& where) {
  const bool ipv6 = where.host.find(':') != std::string::npos;
  return (ipv6 ? "[" + where.host + "]" : where.host) + ":" + std::to_string(where.port);
}

} // namespace troupe
