#pragma once

#include <optional>
#include <string>

namespace troupe {

/// Whether `host` is `localhost`, or this machine's name or one of its addresses. No name is
/// looked up, since it may be one that only ssh knows.
bool is_this_host(const std::string& host);

/// The address from which this machine would reach `host`. Nothing is sent to it.
std::optional<std::string> address_toward(const std::string& host);

/// The name of the network interface that has that address.
std::optional<std::string> interface_toward(const std::string& host);

/// Whether `host`, which is looked up, is an address of this machine.
bool can_listen_on(const std::string& host);

/// Where this machine listens for peers that know it as `host`. A name, which often means loopback
/// on its own machine, and an address that a router translates both need all interfaces.
std::string listen_address_for(const std::string& host);

} // namespace troupe
