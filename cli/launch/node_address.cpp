#include "cli/launch/node_address.hpp"

#include "base/host_probe.hpp"
#include "cli/cluster/addresses.hpp"
#include "net/endpoint.hpp"

namespace troupe {
namespace {

std::optional<std::string> outward_address_toward(const std::string& host) {
  const auto source = address_toward(host);
  return source && !is_loopback(*source) ? source : std::nullopt;
}

} // namespace

node_address locate_node(const script_prepare& ranks) {
  const auto& own = ranks.nodes.at(static_cast<size_t>(ranks.seats.front().node_rank)).address;
  // A node on the supervisor's machine reaches that over loopback, so the way to a peer says more.
  auto outward = outward_address_toward(own);
  for (auto peer = ranks.nodes.begin(); !outward && peer != ranks.nodes.end(); ++peer)
    outward = outward_address_toward(peer->address);
  return {is_loopback(own) ? outward.value_or(own) : own, interface_toward(outward.value_or(own)),
          outward && ranks.nodes.size() > 1 &&
              !(can_listen_on(host_name()) && outward_address_toward(host_name()))};
}

std::string meeting_listen_address(const std::string& host) {
  // The first two are how a machine calls itself. Any other loopback address has been chosen.
  if (host != "127.0.0.1" && host != "127.0.1.1" && host.starts_with("127."))
    return host;
  return outward_address_toward(host).value_or(host).find(':') != std::string::npos ? "::"
                                                                                    : "0.0.0.0";
}

} // namespace troupe
