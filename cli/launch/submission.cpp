#include "cli/launch/submission.hpp"

#include "base/child_process.hpp"
#include "cli/launch/console_output.hpp"
#include "cli/launch/script_runner.hpp"
#include "cli/session/users_setup.hpp"

#include <future>
#include <unistd.h>

namespace troupe {
namespace {

script_launch launch_of(const invocation& given) {
  return {given.all("WORDS"), std::filesystem::current_path(), users_environment()};
}

} // namespace

job_id submit_script(client& calls, const invocation& given, const runner_plan& plan) {
  return calls.launch(plan.job.terms, launch_of(given), gpus_to_reserve(given, plan));
}

int attend_script(client& calls, const invocation& given, const runner_plan& plan,
                  const sigset_t& signals) {
  std::atomic<job_id> job = 0;
  std::atomic<bool> over = false;
  auto result = std::async(std::launch::async, [&] {
    const std::shared_ptr<void> at_end(nullptr, [&](void*) {
      over = true;
      ::kill(::getpid(), wake_signal);
    });
    console_output console;
    const auto accepted = [&](job_id id) {
      job = id;
      say("submitted as job " + std::to_string(id));
    };
    return calls.launch_and_attend(plan.job.terms, launch_of(given), gpus_to_reserve(given, plan),
                                   accepted,
                                   [&](const output_chunk& chunk) { console.print(chunk); });
  });

  std::optional<std::chrono::steady_clock::time_point> due;
  for (siginfo_t signal{}; !over;) {
    if (!await_signal(signals, due, signal))
      ::_exit(exit_cancelled);
    const int number = signal.si_signo;
    const bool ends = plan.job.ending_signals.contains(number);
    if (ends && job == 0)
      ::_exit(exit_cancelled);
    if (job != 0 && (ends || number == SIGUSR1 || number == SIGUSR2))
      calls.signal(job, {number == SIGINT && due ? SIGKILL : number, ends});
    if (ends && !due)
      due = std::chrono::steady_clock::now() + plan.job.longest_ending();
  }
  const auto end = result.get();
  return report_outcome({end.state, end.reason, end.bad_input});
}

} // namespace troupe
