#include "base/unique_fd.hpp"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <sys/resource.h>
#include <system_error>
#include <unistd.h>

namespace troupe {

unique_fd& unique_fd::operator=(unique_fd&& other) noexcept {
  if (this != &other) {
    reset();
    fd_ = other.release();
  }
  return *this;
}

void unique_fd::reset() {
  if (fd_ >= 0)
    ::close(release());
}

// The mark is the signal for asynchronous I/O, which nobody uses with these.
int mark_private(int fd) {
  if (fd >= 0)
    ::fcntl(fd, F_SETSIG, SIGURG);
  return fd;
}

void drop_private_descriptors() {
  const unique_fd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored))
    if (const int fd = std::stoi(entry.path().filename()); ::fcntl(fd, F_GETSIG) == SIGURG)
      ::dup3(nothing.get(), fd, O_CLOEXEC);
}

void raise_file_limit() {
  constexpr rlim_t plenty = 1 << 20;
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0)
    return;
  files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, plenty));
  ::setrlimit(RLIMIT_NOFILE, &files);
}

void throw_errno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

void write_all(int fd, std::string_view bytes, const std::string& what) {
  while (!bytes.empty()) {
    const auto written = ::write(fd, bytes.data(), bytes.size());
    if (written >= 0)
      bytes.remove_prefix(static_cast<size_t>(written));
    else if (errno != EINTR)
      throw_errno(what);
  }
}

} // namespace troupe
