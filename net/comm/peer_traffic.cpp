#include "net/comm/peer_traffic.hpp"

#include <filesystem>
#include <linux/tcp.h>
#include <map>
#include <netinet/in.h>
#include <sys/stat.h>
#include <utility>

namespace troupe {
namespace {

std::map<ino_t, int64_t> bytes_by_socket() {
  std::map<ino_t, int64_t> sockets;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    tcp_info info{};
    socklen_t size = sizeof info;
    struct stat file = {};
    if (::getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
        ::fstat(descriptor, &file) == 0)
      sockets[file.st_ino] = static_cast<int64_t>(info.tcpi_bytes_acked + info.tcpi_bytes_received);
  }
  return sockets;
}

} // namespace

void peer_traffic::begin() {
  settled_ = false;
  sockets_.clear();
  for (const auto& [socket, bytes] : bytes_by_socket())
    sockets_.insert(socket);
}

void peer_traffic::settle() {
  if (std::exchange(settled_, true))
    return;
  const auto before = std::exchange(sockets_, {});
  for (const auto& [socket, bytes] : bytes_by_socket())
    if (!before.contains(socket))
      sockets_.insert(socket);
}

int64_t peer_traffic::bytes() const {
  int64_t sum = 0;
  for (const auto& [socket, bytes] : bytes_by_socket())
    sum += sockets_.contains(socket) == settled_ ? bytes : 0;
  return sum;
}

} // namespace troupe
