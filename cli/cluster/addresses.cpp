#include "cli/cluster/addresses.hpp"

#include "base/errors.hpp"
#include "base/host_probe.hpp"
#include "base/text.hpp"
#include "net/interfaces.hpp"
#include "net/tcp.hpp"

#include <memory>
#include <netdb.h>
#include <sys/socket.h>

namespace troupe {
namespace {

std::optional<std::string> source_address(const std::string& host, int lookup_flags) {
  const addrinfo hints{.ai_flags = lookup_flags, .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), "9", &hints, &found) != 0)
    return std::nullopt;
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, &::freeaddrinfo);
  for (const auto* at = found; at != nullptr; at = at->ai_next) {
    // Connecting a datagram socket only picks the route.
    const unique_fd probe(::socket(at->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (probe && ::connect(probe.get(), at->ai_addr, at->ai_addrlen) == 0)
      return local_endpoint(probe.get()).host;
  }
  return std::nullopt;
}

} // namespace

bool is_this_host(const std::string& host) {
  const auto name = canonical_name(host);
  const auto own = canonical_name(host_name());
  if (name == "localhost" || name == own || name == own.substr(0, own.find('.')))
    return true;
  const auto source = source_address(host, AI_NUMERICHOST);
  return source == host || source == "127.0.0.1" || source == "::1";
}

std::optional<std::string> address_toward(const std::string& host) {
  return source_address(host, 0);
}

std::optional<std::string> interface_toward(const std::string& host) {
  const auto own = address_toward(host);
  for (const auto& each : network_interfaces())
    if (each.address == own)
      return each.name;
  return std::nullopt;
}

bool can_listen_on(const std::string& host) {
  try {
    return static_cast<bool>(tcp_listen({host, 0}));
  } catch (const input_error&) {
    return false;
  }
}

std::string listen_address_for(const std::string& host) {
  if (canonical_name(host) == "localhost" ||
      (source_address(host, AI_NUMERICHOST) && can_listen_on(host)))
    return host;
  const auto own = address_toward(host).value_or("");
  return own.find(':') != own.npos && !is_loopback(own) ? "::" : "0.0.0.0";
}

} // namespace troupe
