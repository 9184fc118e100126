#pragma once

#include <array>
#include <ifaddrs.h>
#include <netdb.h>
#include <string>
#include <vector>

namespace troupe {

/// One IP address of this host. This file is all inline, since the CUDA module uses it too.
struct network_interface {
  std::string name;
  std::string address;
};

/// IPv4 addresses come before IPv6 ones.
inline std::vector<network_interface> network_interfaces() {
  std::vector<network_interface> found;
  ifaddrs* all = nullptr;
  if (::getifaddrs(&all) != 0)
    return found;
  for (const auto* each = all; each != nullptr; each = each->ifa_next)
    if (std::array<char, NI_MAXHOST> text{};
        each->ifa_addr != nullptr &&
        ::getnameinfo(each->ifa_addr, sizeof(sockaddr_storage), text.data(), text.size(), nullptr,
                      0, NI_NUMERICHOST) == 0)
      found.push_back({each->ifa_name, text.data()});
  ::freeifaddrs(all);
  return found;
}

} // namespace troupe
