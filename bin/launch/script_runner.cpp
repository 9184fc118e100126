#include "bin/launch/script_runner.hpp"

#include "bin/launch/attempt.hpp"
#include "bin/launch/run_logs.hpp"
#include "config/text.hpp"
#include "net/child_process.hpp"

#include <fmt/format.h>

#include <cstring>
#include <sys/wait.h>

namespace troupe {
namespace {

using clock = std::chrono::steady_clock;
using deadline = std::optional<clock::time_point>;

/// The next interpreters leave the cores to those that are starting now.
constexpr std::chrono::seconds standby_delay{3};

void say(const std::string& text) {
  std::fprintf(stderr, "troupe: %s\n", text.c_str());
}

class script_runner {
public:
  script_runner(const launch_plan& plan, const sigset_t& signals)
      : plan_(plan), signals_(signals), logs_(plan) {}
  script_runner(const script_runner&) = delete;
  script_runner& operator=(const script_runner&) = delete;

  ~script_runner() {
    end_descendants({});
    current_.reset();
    if (const auto kept = logs_.close())
      say("the logs are in " + printable(kept->string()));
  }

  int run() {
    for (int restarts = 0;; ++restarts) {
      current_ = next_ ? std::move(next_) : make_attempt(restarts);
      current_->begin();
      watch(restarts);
      stop_workers();
      const auto failure = current_->finish();
      take_signals(clock::now());
      if (ended_by_ != 0) {
        say(fmt::format("cancelled by signal {} ({})", ended_by_, ::strsignal(ended_by_)));
        return exit_cancelled;
      }
      if (failure.empty())
        return exit_done;
      say(failure);
      if (restarts == plan_.max_restarts)
        return exit_failed;
      say(fmt::format("restart {} of {}", restarts + 1, plan_.max_restarts));
    }
  }

private:
  std::unique_ptr<attempt> make_attempt(int restarts) const {
    return std::make_unique<attempt>(plan_, logs_.folder(), restarts);
  }

  /// Returns when all workers are done, one has failed, or the job is to end.
  void watch(int restarts) {
    deadline standby_due;
    if (!plan_.standby_command.empty() && restarts < plan_.max_restarts)
      standby_due = clock::now() + standby_delay;
    while (ended_by_ == 0 && !current_->failed() && !current_->live_pids().empty()) {
      take_signals(standby_due);
      if (!standby_due || clock::now() < *standby_due)
        continue;
      standby_due.reset();
      try {
        next_ = make_attempt(restarts + 1);
        next_->stand_by();
      } catch (const std::runtime_error& error) {
        say(fmt::format("a restart will have no standby: {}", error.what()));
      }
    }
  }

  void stop_workers() {
    if (ended_by_ == 0)
      current_->signal(SIGTERM);
    const auto due = clock::now() + plan_.grace;
    while (!current_->live_pids().empty() && !impatient_ && clock::now() < due)
      take_signals(due);
    end_descendants(next_ && ended_by_ == 0 ? next_->live_pids() : std::set<int>());
    for (const int pid : current_->live_pids())
      current_->reaped(pid, SIGKILL);
  }

  /// Waits for one signal, and acts on all that have come.
  void take_signals(deadline until) {
    for (siginfo_t signal{}; await_signal(signals_, until, signal); until = clock::now()) {
      if (signal.si_signo == SIGCHLD)
        reap(signal.si_pid);
      else
        pass_on(signal.si_signo);
    }
  }

  /// The signal names the child that ended first, and stands for any later ones too.
  void reap(int first) {
    for (const int wanted : {first, -1}) {
      int status = 0;
      for (int pid = 0; (pid = ::waitpid(wanted, &status, WNOHANG)) > 0;) {
        current_->reaped(pid, status);
        if (next_)
          next_->reaped(pid, status);
      }
    }
  }

  void pass_on(int number) {
    const bool ends = number == abandon_signal || plan_.ending_signals.contains(number);
    impatient_ = impatient_ || number == abandon_signal || (number == SIGINT && ended_by_ != 0);
    if (ends && ended_by_ == 0)
      ended_by_ = number == abandon_signal ? SIGKILL : number;
    if (number != abandon_signal)
      current_->signal(number, /*alone=*/!ends);
  }

  const launch_plan& plan_;
  sigset_t signals_;
  run_logs logs_;
  std::unique_ptr<attempt> current_;
  std::unique_ptr<attempt> next_; ///< The standbys.
  int ended_by_ = 0;
  bool impatient_ = false;
};

} // namespace

int run_script(const launch_plan& plan, const sigset_t& signals) {
  return script_runner(plan, signals).run();
}

} // namespace troupe
