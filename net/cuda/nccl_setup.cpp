#include "net/cuda/nccl_setup.hpp"

#include "base/errors.hpp"
#include "net/interfaces.hpp"

#include <cstdlib>
#include <fstream>
#include <pwd.h>
#include <unistd.h>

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

std::string own_nccl_conf() {
  if (const char* named = std::getenv("NCCL_CONF_FILE"); named != nullptr && *named != '\0')
    return named;
  const auto* user = ::getpwuid(::getuid());
  return user == nullptr ? "" : std::string(user->pw_dir) + "/.nccl.conf";
}

/// NCCL reads its files later, and lets nothing in them replace a variable.
void set_unless_chosen(const std::string& name, const std::string& value) {
  for (const auto& path : {own_nccl_conf(), std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);)
      if (line.starts_with(name + "="))
        return;
  }
  ::setenv(name.c_str(), value.c_str(), 0);
}

} // namespace

void prepare_nccl() {
  // A blocking call could not be aborted. This is set, not removed, to override nccl.conf too.
  ::setenv("NCCL_COMM_BLOCKING", "0", 1);
  // It would give every generation the same id.
  ::unsetenv("NCCL_COMM_ID");
  // It opens one more listening port.
  set_unless_chosen("NCCL_RAS_ENABLE", "0");
  // Otherwise each algorithm connects when first used: in a backward pass, when memory is fullest.
  set_unless_chosen("NCCL_RUNTIME_CONNECT", "0");

  // 2.26 can hang in the non-blocking mode, and libtorch calls what is new in its own version.
  const int least = std::max(NCCL_VERSION(2, 27, 0), NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, 0));
  if (const int code = nccl_version(); code < least)
    throw input_error("NCCL " + version_text(code) + " is too old; use the one that came with " +
                      "libtorch, or install " + version_text(least) + " or later");
}

void choose_nccl_interface(const std::string& address) {
  // Without the "=", NCCL would take the name for a prefix.
  for (const auto& each : network_interfaces())
    if (each.address == address)
      set_unless_chosen("NCCL_SOCKET_IFNAME", "=" + each.name);
}

ncclUniqueId agree_on_nccl_id(rendezvous& keys, int rank) {
  const auto version = version_text(nccl_version());
  ncclUniqueId id{};
  if (rank == 0) {
    const auto result = ncclGetUniqueId(&id);
    keys.put("nccl/version", version);
    keys.put("nccl/id", {id.internal, result == ncclSuccess ? sizeof id.internal : 0});
    if (result != ncclSuccess)
      throw communication_error(std::string("NCCL cannot listen for its peers: ") +
                                    ncclGetErrorString(result) + "; check NCCL_SOCKET_IFNAME",
                                0);
    return id;
  }
  if (const auto theirs = keys.get("nccl/version"); theirs != version)
    throw communication_error("rank " + std::to_string(rank) + " has NCCL " + version +
                                  " and rank 0 has " + theirs +
                                  "; install one version on all nodes",
                              rank);
  if (keys.get("nccl/id").copy(id.internal, sizeof id.internal) == 0)
    throw communication_error("NCCL cannot listen on rank 0; check NCCL_SOCKET_IFNAME there", 0);
  return id;
}

} // namespace troupe
