#include "bin/commands/table.hpp"
#include "bin/launch/flags.hpp"
#include "bin/launch/script_runner.hpp"
#include "bin/session.hpp"
#include "net/child_process.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

// The command is two processes, so that whichever is killed, the other ends all that is left.

namespace troupe {
namespace {

sigset_t block_launch_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD, abandon_signal})
    ::sigaddset(&signals, number);
  // Under nohup, a hang-up is not to end the job.
  if (struct sigaction given{};
      ::sigaction(SIGHUP, nullptr, &given) == 0 && given.sa_handler != SIG_IGN)
    ::sigaddset(&signals, SIGHUP);
  std::signal(SIGCHLD, SIG_DFL);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

[[noreturn]] void become_runner(int parent, const launch_plan& plan, const sigset_t& signals,
                                screen& out) {
  ::setsid();
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  if (::prctl(PR_SET_PDEATHSIG, abandon_signal) != 0 || ::getppid() != parent)
    ::_exit(exit_failed);
  ::_exit(exit_status_of(out, [&] { return run_script(plan, signals); }));
}

/// Passes signals on, and returns the runner's wait status.
int await_runner(int runner, const launch_plan& plan, const sigset_t& signals) {
  // Past the grace period, only a reader that has stalled can be holding it up.
  constexpr std::chrono::seconds output_patience{5};
  std::optional<std::chrono::steady_clock::time_point> due;
  int status = 0;
  while (::waitpid(runner, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (!await_signal(signals, due, signal)) {
      ::kill(runner, SIGKILL);
      return W_EXITCODE(exit_cancelled, 0);
    }
    if (signal.si_signo != SIGCHLD)
      ::kill(runner, signal.si_signo);
    if (!due && plan.ending_signals.contains(signal.si_signo))
      due = std::chrono::steady_clock::now() + plan.grace + output_patience;
  }
  return status;
}

int perform_launch(session& context, const invocation& given) {
  const auto signals = block_launch_signals(); // Before the GPU driver can start a thread.
  const auto plan = plan_launch(given);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  // A shell that has become this command may have left it children, such as a `tee`.
  const auto inherited = children_of_this_process();
  const int parent = ::getpid();
  const int runner = ::fork();
  if (runner < 0)
    throw_errno("fork");
  if (runner == 0)
    become_runner(parent, plan, signals, context.out);
  const int status = await_runner(runner, plan, signals);
  end_descendants(inherited);
  if (WIFSIGNALED(status))
    throw std::runtime_error("the process that watches the workers was killed by signal " +
                             std::to_string(WTERMSIG(status)));
  return WEXITSTATUS(status);
}

} // namespace

command launch_command() {
  return {.name = "launch",
          .summary = "Runs a script on several workers of this machine, as torchrun does.",
          .example = "launch --nproc-per-node 4 --max-restarts 3 train.py --lr 0.1",
          .parameters = launch_parameters(),
          .perform = perform_launch,
          .in_console = false,
          .parse = parse_launch};
}

} // namespace troupe
