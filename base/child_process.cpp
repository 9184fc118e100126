#include "base/child_process.hpp"

#include "base/small_files.hpp"

#include <fmt/format.h>

#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace troupe {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (auto& text : texts)
    pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> all;
  for (char** entry = environ; *entry != nullptr; ++entry)
    if (!changes.contains(std::string(*entry, std::strcspn(*entry, "="))))
      all.emplace_back(*entry);
  for (const auto& [name, value] : changes)
    all.push_back(fmt::format("{}={}", name, value));
  return all;
}

/// Runs between `fork` and `exec`, where nothing may allocate or lock.
[[noreturn]] void become_child(int parent, const child_options& options, char** arguments,
                               char** environment) {
  if (options.own_session)
    ::setsid();
  if (options.tied && (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent))
    ::_exit(1);
  for (int signal = 1; signal < NSIG; ++signal)
    ::signal(signal, SIG_DFL);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::dup2(options.output, STDOUT_FILENO);
  ::dup2(options.errors, STDERR_FILENO);
  ::dup2(options.input >= 0 ? options.input : ::open("/dev/null", O_RDONLY), STDIN_FILENO);
  if (options.fourth >= 0)
    ::fcntl(::dup2(options.fourth, 3), F_SETFD, 0);
  ::syscall(SYS_close_range, options.fourth >= 0 ? 4U : 3U, ~0U, 0U);
  if (options.folder.empty() || ::chdir(options.folder.c_str()) == 0)
    ::execvpe(arguments[0], arguments, environment);
  for (const char* part : {"cannot run ", static_cast<const char*>(arguments[0]), ": ",
                           ::strerrordesc_np(errno), "\n"})
    if (::write(STDERR_FILENO, part, std::strlen(part)) < 0)
      break;
  ::_exit(127);
}

bool is_own_child(int pid) {
  const auto fields = process_stat(pid);
  return !fields.empty() && std::stoi(fields[1]) == ::getpid();
}

} // namespace

std::array<unique_fd, 2> make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0)
    throw_errno("pipe");
  return {unique_fd(ends[0]), unique_fd(ends[1])};
}

std::vector<std::string> process_stat(int pid) {
  const auto line = read_small_file(fmt::format("/proc/{}/stat", pid)).value_or("");
  // The name may hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  return {std::istream_iterator<std::string>(fields), {}};
}

int start_process(std::vector<std::string> command, const child_options& options) {
  auto all_variables = environment_with(options.variables);
  auto environment = pointers_to(all_variables);
  auto arguments = pointers_to(command);
  const int parent = ::getpid();
  const int pid = ::fork();
  if (pid == 0)
    become_child(parent, options, arguments.data(), environment.data());
  if (pid < 0)
    throw_errno("fork");
  return pid;
}

// The end of the pipe that closes first signals through the other.
std::array<unique_fd, 2> tie_group(int pid) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0)
    return {};
  for (const int end : ends) {
    ::fcntl(end, F_SETOWN, -pid);
    ::fcntl(end, F_SETSIG, SIGKILL);
    ::fcntl(end, F_SETFL, O_ASYNC);
  }
  return {unique_fd(ends[0]), unique_fd(ends[1])};
}

std::set<int> children_of_this_process() {
  std::set<int> children;
  if (siginfo_t any{}; ::waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0)
    return children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error))
    if (const auto name = entry->path().filename().string();
        std::isdigit(name[0]) != 0 && is_own_child(std::stoi(name)))
      children.insert(std::stoi(name));
  return children;
}

void end_descendants(const std::set<int>& spared) {
  for (;;) {
    auto doomed = children_of_this_process();
    // A child's number cannot be reused until it is reaped. One that has become root stays.
    std::erase_if(doomed,
                  [&](int pid) { return spared.contains(pid) || ::kill(pid, SIGKILL) != 0; });
    if (doomed.empty())
      return;
    for (const int pid : doomed)
      ::waitpid(pid, nullptr, 0);
  }
}

bool await_signal(const sigset_t& signals,
                  std::optional<std::chrono::steady_clock::time_point> until, siginfo_t& taken) {
  for (;;) {
    const auto now = std::chrono::steady_clock::now();
    const auto left = std::chrono::nanoseconds(std::max(until.value_or(now), now) - now).count();
    const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
    if (::sigtimedwait(&signals, &taken, until ? &timeout : nullptr) > 0)
      return true;
    if (errno != EINTR)
      return false;
  }
}

} // namespace troupe
