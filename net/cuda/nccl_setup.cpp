#include "net/cuda/nccl_setup.hpp"

#include "config/errors.hpp"
#include "net/comm/communicator.hpp"

#include <array>
#include <cstdlib>
#include <ifaddrs.h>
#include <netdb.h>

namespace troupe {
namespace {

int nccl_version() {
  int code = 0;
  ncclGetVersion(&code);
  return code;
}

std::string version_text(int code) {
  return std::to_string(code / 10000) + "." + std::to_string(code / 100 % 100) + "." +
         std::to_string(code % 100);
}

bool has_address(const ifaddrs& interface, const std::string& address) {
  std::array<char, NI_MAXHOST> text{};
  return interface.ifa_addr != nullptr &&
         ::getnameinfo(interface.ifa_addr, sizeof(sockaddr_storage), text.data(), text.size(),
                       nullptr, 0, NI_NUMERICHOST) == 0 &&
         address == text.data();
}

} // namespace

void prepare_nccl() {
  // A blocking call could not be aborted. This is set, not removed, to override nccl.conf too.
  ::setenv("NCCL_COMM_BLOCKING", "0", 1);
  // It would give every generation the same id.
  ::unsetenv("NCCL_COMM_ID");
  // It opens one more listening port.
  ::setenv("NCCL_RAS_ENABLE", "0", 0);

  if (const int code = nccl_version(); code < NCCL_VERSION(2, 26, 0))
    throw input_error("NCCL " + version_text(code) +
                      " is too old; use a libtorch that comes with NCCL 2.26 or later");
}

void choose_nccl_interface(const std::string& address) {
  ifaddrs* interfaces = nullptr;
  if (std::getenv("NCCL_SOCKET_IFNAME") != nullptr || ::getifaddrs(&interfaces) != 0)
    return;
  // Without the "=", NCCL would take the name for a prefix.
  for (const auto* interface = interfaces; interface != nullptr; interface = interface->ifa_next)
    if (has_address(*interface, address))
      ::setenv("NCCL_SOCKET_IFNAME", (std::string("=") + interface->ifa_name).c_str(), 0);
  ::freeifaddrs(interfaces);
}

ncclUniqueId agree_on_nccl_id(rendezvous& keys, int rank) {
  const auto version = version_text(nccl_version());
  ncclUniqueId id{};
  if (rank == 0) {
    if (const auto result = ncclGetUniqueId(&id); result != ncclSuccess)
      throw communication_error(std::string("NCCL cannot listen for its peers: ") +
                                    ncclGetErrorString(result) + "; check NCCL_SOCKET_IFNAME",
                                0);
    keys.put("nccl/version", version);
    keys.put("nccl/id", {id.internal, sizeof id.internal});
    return id;
  }
  if (const auto theirs = keys.get("nccl/version"); theirs != version)
    throw communication_error("rank " + std::to_string(rank) + " has NCCL " + version +
                                  " and rank 0 has " + theirs +
                                  "; install one version on all nodes",
                              rank);
  keys.get("nccl/id").copy(id.internal, sizeof id.internal);
  return id;
}

} // namespace troupe
