#include "tests/support/child_process.hpp"

#include "tests/support/processes.hpp"

#include <array>
#include <csignal>
#include <fcntl.h>
#include <future>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace troupe::testing {
namespace {

struct channel {
  unique_fd ours;
  unique_fd theirs;
};

channel open_pipe(bool we_read) {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0)
    throw_errno("pipe");
  return {unique_fd(ends[we_read ? 0 : 1]), unique_fd(ends[we_read ? 1 : 0])};
}

std::array<channel, 3> open_terminal(int columns) {
  const unique_fd master(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  const winsize size{.ws_row = 24, .ws_col = static_cast<unsigned short>(columns)};
  std::array<char, 64> name{};
  if (!master || ::unlockpt(master.get()) != 0 || ::ioctl(master.get(), TIOCSWINSZ, &size) != 0 ||
      ::ptsname_r(master.get(), name.data(), name.size()) != 0)
    throw_errno("cannot open a pseudo-terminal");
  std::array<channel, 3> channels;
  for (size_t i = 0; i < channels.size(); ++i)
    channels[i] = {unique_fd(i < 2 ? ::fcntl(master.get(), F_DUPFD_CLOEXEC, 0) : -1),
                   unique_fd(::open(name.data(), O_RDWR | O_NOCTTY | O_CLOEXEC))};
  return channels;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& added) {
  std::vector<std::string> all;
  for (char** at = environ; *at != nullptr; ++at) {
    const std::string entry = *at;
    if (!entry.starts_with("TROUPE_") && !added.contains(entry.substr(0, entry.find('='))))
      all.push_back(entry);
  }
  for (const auto& [name, value] : added)
    all.emplace_back(name).append("=").append(value);
  return all;
}

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i)
    pointers[i] = const_cast<char*>(strings[i].c_str());
  return pointers;
}

int spawn(const process_options& options, const std::array<channel, 3>& channels) {
  const auto environment = environment_with(options.env);
  const auto argv = pointers_to(options.argv);
  const auto envp = pointers_to(environment);
  const int parent = ::getpid();
  const int pid = ::fork();
  if (pid != 0)
    return pid;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::setsid();
  for (const int number : {SIGPIPE, SIGINT, SIGHUP})
    ::signal(number, SIG_DFL);
  for (int i = 0; i < 3; ++i)
    ::dup2(channels[i].theirs.get(), i);
  if (options.terminal_columns != 0)
    ::ioctl(STDIN_FILENO, TIOCSCTTY, 0);
  if (::getppid() == parent && (options.cwd.empty() || ::chdir(options.cwd.c_str()) == 0))
    ::execve(argv[0], argv.data(), envp.data());
  ::_exit(127);
}

} // namespace

child_process::child_process(const process_options& options) {
  for (const auto& word : options.argv)
    command_ += word + " ";
  ::signal(SIGPIPE, SIG_IGN);
  // Orphans then stay among this program's descendants, where tests can find them.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);

  auto channels = options.terminal_columns != 0
                      ? open_terminal(options.terminal_columns)
                      : std::array{open_pipe(false), open_pipe(true), open_pipe(true)};
  if (options.broken_output)
    channels[1].ours.reset();
  input_ = std::move(channels[0].ours);
  streams_[0] = std::move(channels[1].ours);
  streams_[1] = std::move(channels[2].ours);

  // The death signal comes when the forking thread ends, so that must be one that lives as long.
  std::promise<void> forked;
  auto started = forked.get_future();
  thread_ = std::jthread([&, forked = std::move(forked)](const std::stop_token& stop) mutable {
    pid_ = spawn(options, channels);
    forked.set_value();
    if (pid_ > 0)
      collect(stop);
  });
  started.get();
  if (pid_ < 0)
    throw std::runtime_error("cannot fork for " + command_);
}

child_process::~child_process() {
  signal(SIGKILL);
}

void child_process::collect(const std::stop_token& stop) {
  pollfd streams[] = {{streams_[0].get(), POLLIN, 0}, {streams_[1].get(), POLLIN, 0}};
  while (!stop.stop_requested() || !has_exited()) {
    ::poll(streams, 2, 10);
    const std::lock_guard lock(mutex_);
    int raw = 0;
    if (!status_ && ::waitpid(pid_, &raw, WNOHANG) != 0)
      status_ = WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw);
    // Reading after reaping, under one lock, makes all output visible together with the status.
    for (int i = 0; i < 2; ++i) {
      for (char block[4096]; ::poll(&streams[i], 1, 0) == 1;) {
        const auto count = ::read(streams[i].fd, block, sizeof block);
        if (count > 0)
          printed_[i].append(block, static_cast<size_t>(count));
        else
          streams[i].fd = -1;
      }
    }
  }
}

void child_process::signal(int number) const {
  const std::lock_guard lock(mutex_);
  if (!status_)
    ::kill(pid_, number);
}

void child_process::type(std::string_view text) const {
  write_all(input_.get(), text, "cannot type into " + command_);
}

void child_process::close_input() {
  input_.reset();
}

std::string child_process::wait_for_line(std::string_view text) {
  const auto what = "a line with \"" + std::string(text) + "\"";
  std::string line;
  const auto found = [&] {
    const bool over = has_exited();
    const auto all = out();
    for (size_t end = 0; (end = all.find_first_of("\r\n", lines_seen_to_)) != std::string::npos;) {
      line = all.substr(lines_seen_to_, end - lines_seen_to_);
      lines_seen_to_ = end + 1;
      if (line.find(text) != std::string::npos)
        return true;
    }
    if (over)
      throw std::runtime_error("the process ended without " + what + "\n" + transcript());
    return false;
  };
  wait_until(what, found, [this] { return transcript(); });
  return line;
}

int child_process::wait() {
  wait_until("the exit", [this] { return has_exited(); }, [this] { return transcript(); });
  const std::lock_guard lock(mutex_);
  return *status_;
}

bool child_process::has_exited() const {
  const std::lock_guard lock(mutex_);
  return status_.has_value();
}

std::string child_process::out() const {
  const std::lock_guard lock(mutex_);
  return printed_[0];
}

std::string child_process::err() const {
  const std::lock_guard lock(mutex_);
  return printed_[1];
}

std::string child_process::transcript() const {
  return "$ " + command_ + "\n" + out() + "[standard error]\n" + err();
}

} // namespace troupe::testing
