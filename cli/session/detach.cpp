#include "cli/session/detach.hpp"

#include "actors/client/last_job.hpp"
#include "base/child_process.hpp"
#include "base/errors.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

// The host reports once, through a pipe: the digit of an exit status, then the id or the error.

namespace troupe {
namespace {

/// Lets go of all that it inherited, so that no shell waits for this process. Returns `report`.
unique_fd leave_terminal(unique_fd report) {
  ::setsid();
  constexpr int first_free = STDERR_FILENO + 1;
  if (report.get() != first_free)
    ::dup3(report.get(), first_free, O_CLOEXEC);
  report.release();
  ::closefrom(first_free + 1);
  return unique_fd(first_free);
}

void silence_streams() {
  const unique_fd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    ::dup2(nothing.get(), stream);
}

void host(session& context, const cluster_settings& settings,
          const std::function<job_id(client&)>& submit, unique_fd& report) {
  const auto stop = context.signals.token();
  connection cluster(settings, context.out, stop);
  silence_streams(); // Only now, so that the user learns of a GPU that cannot be used.
  const auto job = submit(cluster.calls());
  // This throws if the user has interrupted the command, and the job is then cancelled.
  write_all(report.get(), std::to_string(exit_done) + std::to_string(job), "cannot report");
  report.reset();
  cluster.outlast_hosted_jobs(context.out, stop);
  remember_last_job(cluster.calls().cancel(job, true));
}

} // namespace

job_id host_in_background(session& context, const cluster_settings& settings,
                          const std::function<job_id(client&)>& submit) {
  auto [reading, writing] = make_pipe();
  const int pid = ::fork();
  if (pid < 0)
    throw_errno("cannot detach");
  if (pid == 0) {
    reading.reset();
    auto report = leave_terminal(std::move(writing));
    try {
      host(context, settings, submit, report);
    } catch (const std::exception& error) {
      const auto text = std::to_string(exit_status_for(error)) + error.what();
      ::_exit(::write(report.get(), text.data(), text.size()) > 0 ? exit_done : exit_failed);
    }
    ::_exit(exit_done);
  }

  writing.reset();
  std::string answer;
  char block[512];
  for (ssize_t count = 0; (count = ::read(reading.get(), block, sizeof block)) > 0;)
    answer.append(block, static_cast<size_t>(count));
  if (answer.starts_with(std::to_string(exit_done)))
    return std::stoll(answer.substr(1));
  ::waitpid(pid, nullptr, 0);
  if (answer.starts_with(std::to_string(exit_bad_input)))
    throw input_error(answer.substr(1));
  throw std::runtime_error(answer.empty() ? "the background process died before it started the job"
                                          : answer.substr(1));
}

} // namespace troupe
