#include "cli/launch/script_runner.hpp"

#include "base/child_process.hpp"
#include "base/errors.hpp"
#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "cli/launch/attempt.hpp"
#include "cli/launch/console_output.hpp"
#include "cli/launch/meeting.hpp"
#include "cli/launch/run_logs.hpp"

#include <fmt/format.h>

#include <cstring>
#include <future>
#include <sys/wait.h>
#include <unistd.h>

namespace troupe {
namespace {

using clock = std::chrono::steady_clock;
using deadline = std::optional<clock::time_point>;

/// The next interpreters leave the cores to those that are starting now.
constexpr std::chrono::seconds standby_delay{3};

constexpr std::chrono::milliseconds checkup_interval{500};

void wake_runner() {
  ::kill(::getpid(), wake_signal);
}

script_over cancelled_by(int signal) {
  return {job_state::cancelled,
          fmt::format("cancelled by signal {} ({})", signal, ::strsignal(signal))};
}

class script_runner {
public:
  script_runner(runner_plan plan, const sigset_t& signals)
      : plan_(std::move(plan)), signals_(signals), logs_(plan_.job.terms) {}
  script_runner(const script_runner&) = delete;
  script_runner& operator=(const script_runner&) = delete;

  int run(const std::function<void(int)>& detach) {
    const int status = take_part();
    if (!meeting_ || !meeting_->leave())
      return status;
    say(fmt::format("other jobs meet here, so process {} stays until they have ended", ::getpid()));
    detach(status);
    for (siginfo_t signal{}; meeting_->is_needed();)
      if (await_signal(signals_, clock::now() + checkup_interval, signal) &&
          plan_.job.ending_signals.contains(signal.si_signo))
        break;
    return status;
  }

private:
  runner_link& link() { return meeting_->link(); }

  int take_part() {
    const scope_exit clear_up([this] {
      end_descendants({});
      current_.reset();
      standbys_.clear();
      close_logs();
    });
    try {
      follow_orders();
    } catch (const std::runtime_error& error) {
      outcome_ = {.reason = printable(error.what()),
                  .bad_input = exit_status_for(error) == exit_bad_input};
    }
    return report_outcome(*outcome_);
  }

  void follow_orders() {
    meet();
    while (current_ || !outcome_) {
      take_signals(stop_due_ ? stop_due_ : current_ ? deadline(checkup_due_) : std::nullopt);
      for (auto& order : link().take_orders())
        std::visit([this](auto& each) { obey(std::move(each)); }, order);
      if (current_)
        watch();
    }
  }

  /// Nothing has started yet, so a signal need not wait for a connection to time out.
  void meet() {
    std::atomic<bool> over = false;
    auto joined = std::async(std::launch::async, [&] {
      const scope_exit at_end([&] {
        over = true;
        wake_runner();
      });
      meeting_.emplace(plan_.job, wake_runner);
    });
    for (siginfo_t signal{}; !over && await_signal(signals_, {}, signal);) {
      if (ends_job(signal.si_signo)) {
        close_logs();
        ::_exit(report_outcome(cancelled_by(signal.si_signo)));
      }
    }
    joined.get();
    wake_runner();
  }

  void obey(script_prepare order) {
    if (outcome_)
      return;
    // No node can join meanwhile, so the script's store gets the port, as it does from torchrun.
    const bool has_port = order.is_full && order.seats.front().rank == 0 && meeting_->lend_port();
    link().tell(current_.emplace(plan_, logs_.folder(), std::move(order), has_port).ports());
  }

  void obey(script_begin order) {
    if (!current_ || stop_due_)
      return;
    const auto print = [this](const output_chunk& chunk) { link().print(chunk); };
    link().tell(script_began{current_->begin(std::move(order), standbys_, print)});
    if (plan_.standby)
      standby_due_ = clock::now() + standby_delay;
  }

  void obey(script_stop order) {
    if (current_)
      current_->kill(order.killed_rank);
    if (!stop_due_ || order.signal == SIGKILL)
      stop(order.signal);
  }

  void obey(script_signal order) {
    if (current_)
      current_->signal(order.number, /*alone=*/true);
  }

  static void obey(const script_remark& order) { say(order.text); }

  void obey(const job_event& event) const {
    logs_.add_event(event.json);
    if (plan_.prints_events)
      say(event.json);
  }

  void obey(script_over order) {
    obey(script_stop{order.is_given_up ? SIGKILL : SIGTERM});
    if (!outcome_)
      outcome_ = ended_ ? *ended_ : std::move(order);
  }

  void stop(int signal) {
    if (!current_)
      return;
    current_->signal(signal);
    if (!stop_due_)
      stop_due_ = clock::now() + plan_.job.grace();
  }

  void watch() {
    if (current_->failed() && !stop_due_) {
      link().tell(script_failed{current_->failure()});
      stop(SIGTERM);
    }
    if (stop_due_ ? !current_->lingers() || clock::now() >= *stop_due_
                  : current_->has_begun() && !current_->lingers())
      conclude();
    else if (!stop_due_ && clock::now() >= checkup_due_)
      check_up();
  }

  void check_up() {
    checkup_due_ = clock::now() + checkup_interval;
    link().tell(current_->examine(checkup_interval));
    if (standby_due_ && clock::now() >= *standby_due_)
      stand_by();
  }

  void stand_by() {
    standby_due_.reset();
    try {
      current_->add_standbys(standbys_);
    } catch (const std::runtime_error& error) {
      remark(fmt::format("a restart will have no standby: {}", error.what()));
    }
  }

  void conclude() {
    std::set<int> spared;
    for (const auto& standby : standbys_)
      if (standby->alive())
        spared.insert(standby->pid());
    end_descendants(spared);
    for (const int pid : current_->live_pids())
      current_->reaped(pid, SIGKILL);
    const auto report = current_->finish();
    current_.reset();
    stop_due_ = standby_due_ = std::nullopt;
    try {
      meeting_->reclaim_port();
    } catch (const input_error& error) {
      remark(fmt::format("no node can join any more: {}", error.what()));
    }
    link().tell(report);
  }

  /// Waits for one signal, and acts on all that have come.
  void take_signals(deadline until) {
    for (siginfo_t signal{}; await_signal(signals_, until, signal); until = clock::now()) {
      if (signal.si_signo == SIGCHLD)
        reap(signal.si_pid);
      else if (ends_job(signal.si_signo))
        end_by(signal.si_signo);
      else if (signal.si_signo != wake_signal)
        obey(script_signal{signal.si_signo});
    }
  }

  /// The signal names the child that ended first, and stands for any later ones too.
  void reap(int first) {
    for (const int wanted : {first, -1}) {
      int status = 0;
      for (int pid = 0; (pid = ::waitpid(wanted, &status, WNOHANG)) > 0;) {
        if (current_)
          current_->reaped(pid, status);
        for (const auto& standby : standbys_)
          if (standby->pid() == pid)
            standby->reaped(status);
      }
    }
  }

  bool ends_job(int signal) const {
    return signal == abandon_signal || plan_.job.ending_signals.contains(signal);
  }

  /// The host takes the job with it, and waits for that. Any other node just leaves.
  void end_by(int signal) {
    const bool abandoned = signal == abandon_signal;
    if (abandoned || (signal == SIGINT && ended_))
      signal = SIGKILL;
    if (!ended_)
      ended_ = cancelled_by(signal);
    if (meeting_->hosts())
      link().tell(script_signal{signal, true, abandoned});
    else if (abandoned)
      link().tell(script_failed{.is_abandoned = true});
    else
      link().leave();
    if (!meeting_->hosts())
      outcome_ = ended_;
    stop(signal);
  }

  /// Nobody sees the streams of a runner that an agent has started.
  void remark(const std::string& text) {
    if (meeting_ && plan_.job.how == job_plan::way::agent)
      link().tell(script_remark{"on node " + printable(plan_.job.offer.node) + ", " + text});
    else
      say(text);
  }

  void close_logs() {
    if (const auto kept = logs_.close())
      remark("the logs are in " + printable(kept->string()));
  }

  runner_plan plan_;
  sigset_t signals_;
  run_logs logs_;
  std::optional<meeting> meeting_;
  std::optional<attempt> current_;
  script_processes standbys_;
  deadline stop_due_;
  deadline standby_due_;
  clock::time_point checkup_due_;
  std::optional<script_over> ended_; ///< By a signal to this process.
  std::optional<script_over> outcome_;
};

} // namespace

int report_outcome(const script_over& outcome) {
  if (!outcome.reason.empty())
    say(outcome.reason);
  return outcome.state == job_state::completed   ? exit_done
         : outcome.state == job_state::cancelled ? exit_cancelled
         : outcome.bad_input                     ? exit_bad_input
                                                 : exit_failed;
}

int run_script(runner_plan plan, const sigset_t& signals, const std::function<void(int)>& detach) {
  return script_runner(std::move(plan), signals).run(detach);
}

} // namespace troupe
