#include "net/outward_address.hpp"

#include "base/small_files.hpp"
#include "net/endpoint.hpp"
#include "net/interfaces.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

namespace troupe {
namespace {

bool is_open_on_all_interfaces(uint16_t port) {
  const auto wildcard = fmt::format("00000000:{:04X} ", port);
  return std::ranges::any_of(std::array{"/proc/net/tcp", "/proc/net/tcp6"}, [&](const char* file) {
    return read_small_file(file).value_or("").find(wildcard) != std::string::npos;
  });
}

std::string interface_of_default_route() {
  std::istringstream routes(read_small_file("/proc/net/route").value_or(""));
  for (std::string name, destination, rest; std::getline(routes >> name >> destination, rest);)
    if (destination == "00000000")
      return name;
  return {};
}

} // namespace

std::string outward_address(const std::string& local, uint16_t port) {
  if (!is_loopback(local) || !is_open_on_all_interfaces(port))
    return local;
  auto all = network_interfaces();
  std::erase_if(all, [](const network_interface& each) {
    return is_loopback(each.address) || each.address.starts_with("fe80:");
  });
  const auto usual = std::ranges::find(all, interface_of_default_route(), &network_interface::name);
  return usual != all.end() ? usual->address : all.empty() ? local : all.front().address;
}

} // namespace troupe
