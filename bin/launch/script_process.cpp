#include "bin/launch/script_process.hpp"

#include "net/child_process.hpp"

#include <fmt/format.h>

#include <csignal>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

namespace troupe {

script_process::script_process(const launch_plan& plan, const attempt_facts& attempt,
                               const seat& place, std::filesystem::path logs, bool standby)
    : plan_(plan), place_(place), logs_(std::move(logs)) {
  const auto& output = plan.routes.at(static_cast<size_t>(place.local_rank))[0];
  auto errors = make_pipe();
  // A script that is not redirected keeps its terminal.
  auto prints = output.to_file || !output.shown ? make_pipe() : std::array<unique_fd, 2>();
  auto go = standby ? make_pipe() : std::array<unique_fd, 2>();
  pid_ = fork_tied_child(standby ? plan.standby_command : plan.command,
                         script_environment(plan, attempt, place, logs_),
                         {.input = STDIN_FILENO,
                          .output = prints[1] ? prints[1].get() : STDOUT_FILENO,
                          .errors = errors[1].get(),
                          .fourth = go[0].get()});
  tie_ = tie_group(pid_);
  pipes_ = {std::move(prints[0]), std::move(errors[0])};
  go_ = std::move(go[1]);
}

void script_process::begin() {
  create_directories(logs_);
  for (const size_t stream : {0U, 1U}) {
    const auto& route = plan_.routes.at(static_cast<size_t>(place_.local_rank))[stream];
    output_relay::targets to;
    if (route.shown)
      to.console = stream == 0 ? STDOUT_FILENO : STDERR_FILENO;
    if (route.to_file) {
      to.file = logs_ / (stream == 0 ? "stdout.log" : "stderr.log");
      to.prefix = tee_prefix(plan_, place_);
    }
    if (pipes_[stream])
      relays_[stream].emplace(std::move(pipes_[stream]), std::move(to));
  }
  // If it has died just now, it is reaped as any worker is.
  [[maybe_unused]] const auto ignored = go_ ? ::write(go_.get(), "!", 1) : 0;
}

void script_process::signal(int number, bool alone) const {
  // It may not have made its session yet.
  if (alive() && (alone || ::kill(-pid_, number) != 0))
    ::kill(pid_, number);
}

std::string script_process::ending() const {
  const int status = status_.value_or(0);
  return WIFSIGNALED(status) ? fmt::format("was killed by signal {} ({})", WTERMSIG(status),
                                           ::strsignal(WTERMSIG(status)))
                             : fmt::format("exited with status {}", WEXITSTATUS(status));
}

std::string script_process::finish() {
  std::string tail;
  for (auto& relay : relays_)
    tail = relay ? relay->finish() : "";
  return tail;
}

} // namespace troupe
