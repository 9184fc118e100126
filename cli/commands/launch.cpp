#include "base/child_process.hpp"
#include "cli/commands/table.hpp"
#include "cli/launch/flags.hpp"
#include "cli/launch/meeting.hpp"
#include "cli/launch/script_runner.hpp"
#include "cli/launch/submission.hpp"
#include "cli/session/session.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

// On a node, the command is two processes, so that whichever is killed, the other ends all that is
// left.

namespace troupe {
namespace {

sigset_t block_launch_signals(const job_plan& plan) {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number :
       {SIGTERM, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD, abandon_signal, wake_signal})
    ::sigaddset(&signals, number);
  for (const int number : plan.ending_signals)
    if (number != SIGHUP)
      ::sigaddset(&signals, number);
  // Under nohup, a hang-up is not to end the job.
  if (struct sigaction given{};
      ::sigaction(SIGHUP, nullptr, &given) == 0 && given.sa_handler != SIG_IGN)
    ::sigaddset(&signals, SIGHUP);
  std::signal(SIGCHLD, SIG_DFL);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

/// Has the command end with `status`, and lets go of its terminal and pipes.
void outlive_command(int parent, int status) {
  ::prctl(PR_SET_PDEATHSIG, 0);
  const unique_fd nowhere(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    ::dup2(nowhere.get(), stream);
  if (::getppid() == parent)
    ::sigqueue(parent, wake_signal, {.sival_int = status});
}

[[noreturn]] void become_runner(int parent, const runner_plan& plan, const sigset_t& signals,
                                screen& out) {
  ::setsid();
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  if (::prctl(PR_SET_PDEATHSIG, abandon_signal) != 0 || ::getppid() != parent)
    ::_exit(exit_failed);
  ::_exit(exit_status_of(out, [&] {
    return run_script(plan, signals, [parent](int status) { outlive_command(parent, status); });
  }));
}

/// Passes signals on, and returns the runner's wait status. Adds a runner that stays to `spared`.
int await_runner(int runner, const runner_plan& plan, const sigset_t& signals,
                 std::set<int>& spared) {
  std::optional<std::chrono::steady_clock::time_point> due;
  int status = 0;
  while (::waitpid(runner, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (!await_signal(signals, due, signal)) {
      ::kill(runner, SIGKILL);
      return W_EXITCODE(exit_cancelled, 0);
    }
    if (signal.si_code == SI_QUEUE && signal.si_pid == runner) {
      spared.insert(runner);
      return W_EXITCODE(signal.si_int, 0);
    }
    if (signal.si_signo != SIGCHLD)
      ::kill(runner, signal.si_signo);
    if (!due && plan.job.ending_signals.contains(signal.si_signo))
      due = std::chrono::steady_clock::now() + plan.job.longest_ending();
  }
  return status;
}

int run_on_this_node(session& context, const runner_plan& plan, const sigset_t& signals) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  // A shell that has become this command may have left it children, such as a `tee`.
  auto spared = children_of_this_process();
  const int parent = ::getpid();
  const int runner = ::fork();
  if (runner < 0)
    throw_errno("fork");
  if (runner == 0)
    become_runner(parent, plan, signals, context.out);
  const int status = await_runner(runner, plan, signals, spared);
  end_descendants(spared);
  if (WIFSIGNALED(status))
    throw std::runtime_error("the process that watches the workers was killed by signal " +
                             std::to_string(WTERMSIG(status)));
  return WEXITSTATUS(status);
}

/// The console prints the job's events, and `logs` its output.
int launch_in_console(session& context, const invocation& given) {
  const auto plan = plan_runner(given, plan_job(given, true));
  auto& calls = context.connect(given)->calls();
  const auto job = submit_script(calls, given, plan);
  const auto number = std::to_string(job);
  if (given.has("--detach")) {
    context.out.line(number);
    return exit_done;
  }
  context.out.line("job " + number + " is submitted; `logs " + number + " -f` shows its output");
  const follow_options options{.from_start = true, .prefix = "job " + number + ": "};
  return context.keep_following(job,
                                std::make_unique<job_follower>(calls, job, context.out, options));
}

int perform_launch(session& context, const invocation& given) {
  if (context.console != nullptr)
    return launch_in_console(context, given);
  auto plan = plan_runner(given, plan_job(given, false));
  const auto signals =
      block_launch_signals(plan.job); // Before CAF or the GPU driver start a thread.
  if (plan.job.how != job_plan::way::submit) {
    fit_to_this_node(given, plan);
    return run_on_this_node(context, plan, signals);
  }
  require_cluster_key(plan.job.meeting);
  client calls(plan.job.meeting, plan.job.settings);
  if (!given.has("--detach"))
    return attend_script(calls, given, plan, signals);
  context.out.line(std::to_string(submit_script(calls, given, plan)));
  return exit_done;
}

} // namespace

command launch_command() {
  return {.name = "launch",
          .summary = "Runs a script on several workers, as torchrun does.",
          .example = "launch --nproc-per-node 4 --max-restarts 3 train.py --lr 0.1",
          .parameters = launch_parameters(),
          .perform = perform_launch,
          .parse = parse_launch};
}

} // namespace troupe
