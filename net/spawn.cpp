#include "net/spawn.hpp"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <system_error>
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

int spawn_process(const std::vector<std::string>& command, int input, int output, int errors,
                  bool own_session) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&files, errors, STDERR_FILENO);
  ::posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t none;
  ::sigemptyset(&none);
  ::posix_spawnattr_setsigmask(&attributes, &none);
  ::posix_spawnattr_setflags(
      &attributes,
      static_cast<short>(POSIX_SPAWN_SETSIGMASK | (own_session ? POSIX_SPAWN_SETSID : 0)));
  int pid = 0;
  const int error = ::posix_spawnp(&pid, words[0], &files, &attributes, words.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot run " + command[0]);
  return pid;
}

program_result run_to_end(const std::vector<std::string>& command, const std::string& input,
                          std::chrono::milliseconds patience) {
  const auto out = memory_file("");
  const auto err = memory_file("");
  const int pid = spawn_process(command, memory_file(input).get(), out.get(), err.get(), false);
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
