#include "base/run_program.hpp"

#include "base/child_process.hpp"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace troupe {
namespace {

/// Unlike a pipe it never fills, and a process that ssh leaves behind cannot keep a reader waiting.
unique_fd memory_file(const std::string& content) {
  unique_fd file(::memfd_create("troupe", MFD_CLOEXEC));
  if (!file)
    throw_errno("cannot make a file in memory");
  write_all(file.get(), content, "cannot write a file in memory");
  ::lseek(file.get(), 0, SEEK_SET);
  return file;
}

} // namespace

process_handle::process_handle(int pid) : fd_(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))) {
  // EINVAL and ENOENT: the number now belongs to a thread.
  if (!fd_ && errno != ESRCH && errno != EINVAL && errno != ENOENT)
    throw_errno("cannot watch process " + std::to_string(pid));
}

void process_handle::signal(int number) const {
  if (fd_ && ::syscall(SYS_pidfd_send_signal, fd_.get(), number, nullptr, 0) != 0 && errno != ESRCH)
    throw_errno("cannot send a signal");
}

bool process_handle::ends_within(std::chrono::milliseconds patience) const {
  pollfd ended{fd_.get(), POLLIN, 0};
  return !fd_ ||
         ::poll(&ended, 1, static_cast<int>(std::clamp<int64_t>(patience.count(), 0, INT_MAX))) > 0;
}

program_result run_to_end(const std::vector<std::string>& command, const std::string& input,
                          std::chrono::milliseconds patience) {
  const auto out = memory_file("");
  const auto err = memory_file("");
  const int pid = start_process(command, {.input = memory_file(input).get(),
                                          .output = out.get(),
                                          .errors = err.get(),
                                          .own_session = false});
  const process_handle child(pid);
  const bool in_time = child.ends_within(patience);
  child.signal(SIGKILL);
  int raw = 0;
  ::waitpid(pid, &raw, 0);
  program_result result{.out = read_tail(out.get()), .err = read_tail(err.get())};
  if (in_time)
    result.status = WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw);
  return result;
}

std::string read_tail(int file, int64_t offset) {
  constexpr int64_t most_bytes = 65536;
  const int64_t end = std::max<int64_t>(::lseek(file, 0, SEEK_END), offset);
  offset = std::max(offset, end - most_bytes);
  std::string text(static_cast<size_t>(end - offset), '\0');
  text.resize(
      static_cast<size_t>(std::max<ssize_t>(::pread(file, text.data(), text.size(), offset), 0)));
  return text;
}

} // namespace troupe
