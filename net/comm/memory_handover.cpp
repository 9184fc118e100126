#include "net/comm/memory_handover.hpp"

#include "net/comm/communicator.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <random>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <system_error>
#include <unistd.h>

namespace troupe {
namespace {

constexpr auto socket_key = "shared-memory/socket";

/// A name in Linux's abstract socket namespace.
struct abstract_address {
  explicit abstract_address(const std::string& name) {
    address.sun_family = AF_UNIX;
    name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{};
};

/// One byte, with room for one descriptor.
struct descriptor_message {
  descriptor_message() {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  descriptor_message(const descriptor_message&) = delete;

  char byte = 0;
  iovec part{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

unique_fd unix_socket() {
  unique_fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket)
    throw_errno("cannot open a socket to share memory");
  return socket;
}

void await_readable(int fd, int stop) {
  std::array<pollfd, 2> watched{{{fd, POLLIN, 0}, {stop, POLLIN, 0}}};
  while (::poll(watched.data(), watched.size(), -1) < 0)
    if (errno != EINTR)
      throw_errno("cannot wait for shared memory");
  if (watched[1].revents != 0)
    throw interrupted();
}

// An abstract socket has no permissions: every user of the host can connect to it.
bool peer_is_this_user(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == ::geteuid();
}

unique_fd make_memory(size_t bytes) {
  unique_fd memory(::memfd_create("troupe-collectives", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ::ftruncate(memory.get(), static_cast<off_t>(bytes)) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0)
    throw_errno("cannot make " + std::to_string(bytes) + " bytes of shared memory");
  return memory;
}

void send_descriptor(int socket, int fd) {
  descriptor_message message;
  auto* control = CMSG_FIRSTHDR(&message.header);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof fd);
  std::memcpy(CMSG_DATA(control), &fd, sizeof fd);
  if (::sendmsg(socket, &message.header, MSG_NOSIGNAL) != 1)
    throw_errno("cannot hand shared memory to a member");
}

unique_fd offer_memory(rendezvous& keys, int takers, size_t bytes, int stop) {
  auto memory = make_memory(bytes);
  std::random_device random;
  std::string name = "troupe";
  for (int part = 0; part < 4; ++part)
    name.append("-").append(std::to_string(random()));
  const auto listener = unix_socket();
  if (::bind(listener.get(), abstract_address(name).get(), sizeof(sockaddr_un)) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0)
    throw_errno("cannot listen for the members that share memory");
  keys.put(socket_key, name);
  while (takers > 0) {
    await_readable(listener.get(), stop);
    const unique_fd taker(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!taker && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
      throw_errno("cannot accept a member that shares memory");
    if (taker && peer_is_this_user(taker.get())) {
      send_descriptor(taker.get(), memory.get());
      --takers;
    }
  }
  return memory;
}

unique_fd take_memory(rendezvous& keys, size_t bytes, int stop) {
  const abstract_address address(keys.get(socket_key));
  const auto socket = unix_socket();
  if (::connect(socket.get(), address.get(), sizeof(sockaddr_un)) != 0)
    throw communication_error(
        "cannot reach rank 0 for shared memory: " + std::generic_category().message(errno), 0);
  if (!peer_is_this_user(socket.get()))
    throw communication_error("rank 0 runs as another user, so it cannot share memory", 0);
  await_readable(socket.get(), stop);
  descriptor_message message;
  const auto received = ::recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC);
  const auto* control = CMSG_FIRSTHDR(&message.header);
  if (received != 1 || control == nullptr || control->cmsg_type != SCM_RIGHTS)
    throw communication_error("rank 0 hung up before it shared its memory", 0);
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(control), sizeof fd);
  unique_fd memory(fd);
  struct stat status{};
  if (::fstat(fd, &status) != 0 || static_cast<size_t>(status.st_size) != bytes)
    throw communication_error("rank 0's shared memory is laid out for another world", 0);
  return memory;
}

} // namespace

unique_fd share_memory(rendezvous& keys, int rank, int size, size_t bytes, int stop) {
  return rank == 0 ? offer_memory(keys, size - 1, bytes, stop) : take_memory(keys, bytes, stop);
}

shared_mapping::shared_mapping(int memory, size_t bytes, size_t start)
    : base_(static_cast<std::byte*>(::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                                           memory, static_cast<off_t>(start)))),
      bytes_(bytes) {
  if (base_ == MAP_FAILED)
    throw_errno("cannot map shared memory");
}

shared_mapping::~shared_mapping() {
  ::munmap(base_, bytes_);
}

void shared_mapping::make_private() noexcept {
  // It cannot throw, and going on with memory that others can write would spoil results.
  if (::mmap(base_, bytes_, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED) {
    std::perror("troupe: cannot leave shared memory");
    std::abort();
  }
  ::madvise(base_, bytes_, MADV_HUGEPAGE);
}

} // namespace troupe
