#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace troupe {

/// Owns a file descriptor.
class unique_fd {
public:
  unique_fd() = default;
  explicit unique_fd(int fd) : fd_(fd) {}
  unique_fd(unique_fd&& other) noexcept : fd_(other.release()) {}
  unique_fd& operator=(unique_fd&& other) noexcept;
  ~unique_fd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset();

private:
  int fd_ = -1;
};

/// Marks a descriptor as one that `drop_private_descriptors` takes away. Returns it.
int mark_private(int fd);

/// For the child of a `fork` that runs on: points the marked descriptors at /dev/null.
void drop_private_descriptors();

/// For a process with many peers: the usual soft limit on descriptors is 1,024.
void raise_file_limit();

/// Throws `std::system_error` for `errno`, as "`what`: No such file or directory".
[[noreturn]] void throw_errno(const std::string& what);

/// Writes all of `bytes`, or throws with `what`.
void write_all(int fd, std::string_view bytes, const std::string& what);

} // namespace troupe
