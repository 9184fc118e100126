#include "net/comm/shared_block.hpp"

#include "base/mapping.hpp"
#include "troupe/errors.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace troupe {
namespace {

size_t whole_pages(size_t bytes) {
  static const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  return (bytes + page - 1) / page * page;
}

// Unlike ftruncate, this never shortens what a faster member has extended.
std::shared_ptr<std::byte> claim(int memory, size_t start, size_t bytes) {
  // Under the first, the others' blocks take up room that a checkpoint may need. Under the
  // second, there may be no room left to make this one private again.
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA})
    if (rlimit most{}; ::getrlimit(resource, &most) == 0 && most.rlim_cur != RLIM_INFINITY)
      throw std::system_error(std::make_error_code(std::errc::not_enough_memory));
  while (::fallocate(memory, 0, static_cast<off_t>(start), static_cast<off_t>(bytes)) != 0)
    if (errno != EINTR)
      throw_errno("cannot extend shared memory");
  auto mapping = map_shared(memory, bytes, start);
  ::madvise(mapping.get(), bytes, MADV_POPULATE_WRITE); // It only saves page faults.
  return mapping;
}

/// Tells a file from whatever may have its pid and descriptor once its process has died.
std::string identity_of(int file) {
  struct stat facts{};
  ::fstat(file, &facts);
  return fmt::format("{}:{}", facts.st_dev, facts.st_ino);
}

} // namespace

unique_fd share_memory(rendezvous& keys, int rank, size_t bytes) {
  if (rank == 0) {
    unique_fd memory(::memfd_create("troupe-collectives", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!memory || ::ftruncate(memory.get(), static_cast<off_t>(bytes)) != 0 ||
        ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0)
      throw_errno(fmt::format("cannot make {} bytes of shared memory", bytes));
    keys.put("shared-memory", fmt::format("/proc/{}/fd/{} {} {}", ::getpid(), memory.get(),
                                          identity_of(memory.get()), bytes));
    return memory;
  }
  const auto offer = keys.get("shared-memory");
  const unique_fd found(::open(offer.substr(0, offer.find(' ')).c_str(), O_PATH | O_CLOEXEC));
  unique_fd memory;
  if (offer.ends_with(fmt::format(" {} {}", identity_of(found.get()), bytes)))
    memory =
        unique_fd(::open(fmt::format("/proc/self/fd/{}", found.get()).c_str(), O_RDWR | O_CLOEXEC));
  if (!memory)
    throw communication_error("cannot open rank 0's shared memory: it has ended, runs as another "
                              "user or in another container, or has another world's size",
                              0);
  return memory;
}

std::shared_ptr<std::byte> map_shared(int memory, size_t bytes, size_t start) {
  return std::reinterpret_pointer_cast<std::byte>(
      map_file(memory, bytes, "cannot map shared memory", true, start));
}

shared_block::shared_block(size_t bytes, int memory, size_t start, int rank, int size)
    : rank_(rank), stride_(whole_pages(bytes)), end_(start + stride_ * static_cast<size_t>(size)),
      all_(map_shared(memory, end_ - start, start)),
      own_(claim(memory, start + stride_ * rank_, stride_)) {}

shared_block::~shared_block() {
  // It cannot throw, and going on with memory that others can write would spoil results.
  if (::mmap(own_.get(), stride_, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED) {
    std::perror("troupe: cannot leave shared memory");
    std::abort();
  }
  ::madvise(own_.get(), stride_, MADV_HUGEPAGE);
}

std::shared_ptr<std::byte> shared_block::lend() {
  const auto free_pages = [mapping = own_, bytes = stride_, pid = ::getpid()](std::byte*) {
    if (::getpid() == pid) // A forked child would take them from its parent.
      ::madvise(mapping.get(), bytes, MADV_REMOVE);
  };
  std::shared_ptr<std::byte> lent(own_.get(), free_pages);
  lent_ = lent;
  return lent;
}

std::optional<uint64_t> shared_block::find(std::byte* address,
                                           std::span<std::byte*> counterparts) const {
  const auto offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(own_.get());
  if (offset >= stride_)
    return std::nullopt;
  for (size_t member = 0; member < counterparts.size(); ++member)
    counterparts[member] = member == rank_ ? address : all_.get() + stride_ * member + offset;
  return end_ + offset;
}

} // namespace troupe
