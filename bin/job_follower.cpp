#include "bin/job_follower.hpp"

#include "bin/command.hpp"
#include "bin/display/progress.hpp"

#include <utility>

namespace troupe {
namespace {

using std::chrono::steady_clock;

/// Plain lines come seldom in a long run, so that a week's log stays readable.
constexpr std::chrono::seconds shortest_line_interval{3};
constexpr std::chrono::seconds longest_line_interval{60};
constexpr int lines_in_its_age = 100;

constexpr std::chrono::seconds stall_time{1};

} // namespace

int report_ending(screen& out, const job_status& job, const narrator& story) {
  if (job.state == job_state::failed) {
    out.error(story.ending(job));
    return job.bad_input ? exit_bad_input : exit_failed;
  }
  out.line(story.ending(job));
  return job.state == job_state::completed ? exit_done : exit_cancelled;
}

job_follower::job_follower(client& calls, job_id job, screen& out, follow_options options)
    : calls_(calls), job_(job), out_(out), options_(std::move(options)),
      began_at_(steady_clock::now()), latest_step_at_(began_at_),
      line_printed_at_(latest_step_at_) {
  thread_ = std::jthread([this](const std::stop_token& stop) {
    const int status = exit_status_of(out_, [&] { return follow(stop); });
    const std::lock_guard lock(mutex_);
    exit_status_ = status;
    changed_.notify_all();
  });
}

void job_follower::wait_until_started(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, stop, [this] { return started_ || exit_status_; });
}

std::optional<int> job_follower::wait(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  shows_progress_ = true;
  changed_.wait(lock, stop, [this] { return exit_status_.has_value(); });
  shows_progress_ = false;
  if (out_.is_terminal())
    out_.footer("");
  return exit_status_;
}

std::optional<int> job_follower::exit_status() {
  const std::lock_guard lock(mutex_);
  return exit_status_;
}

int job_follower::follow(const std::stop_token& stop) {
  narrator story([this](const std::string& text) { out_.line(options_.prefix + text); },
                 options_.hint);
  const auto on_event = [&](const std::string& event) {
    story.on_event(event, steady_clock::now());
    const std::lock_guard lock(mutex_);
    started_ = story.has_trained();
    changed_.notify_all();
  };
  const auto on_progress = [&](const job_progress& progress) {
    story.on_tick(steady_clock::now());
    show(progress);
  };
  const auto on_detached = [&](const std::string& why) {
    out_.notice(why +
                "; workers that are left train on, and this waits for the supervisor's return");
  };
  const auto ended =
      calls_.follow(job_, options_.from_start, {on_event, on_progress, on_detached}, stop);
  return ended ? report_ending(out_, *ended, story) : exit_done;
}

void job_follower::show(const job_progress& progress) {
  const auto now = steady_clock::now();
  const auto stall = stall_text(progress, now);
  std::unique_lock lock(mutex_);
  if (shows_progress_ && out_.is_terminal())
    return out_.footer(stall.empty() ? progress_bar(progress, out_.width()) : stall);
  const auto interval = std::clamp<steady_clock::duration>(
      (now - began_at_) / lines_in_its_age, shortest_line_interval, longest_line_interval);
  const bool is_news = stall != stall_printed_;
  if (now - line_printed_at_ < (is_news ? shortest_line_interval : interval))
    return;
  const bool is_due = stall.empty() && shows_progress_;
  // A stall must not stay the last word once it is over.
  const bool is_told =
      is_due || (is_news && (!stall.empty() || stall_printed_.starts_with("stalled")));
  // A reader that has stalled must not keep `wait` from returning on Ctrl-C.
  lock.unlock();
  if (!is_told)
    return;
  out_.line(options_.prefix + (stall.empty() ? progress_line(progress) : stall));
  stall_printed_ = stall;
  line_printed_at_ = now;
}

/// Why no step is being made, if the job knows; else nothing.
std::string job_follower::stall_text(const job_progress& progress, narrator::time_point now) {
  if (std::exchange(latest_step_, progress.step) != progress.step)
    latest_step_at_ = now;
  if (progress.step > 0 && now - latest_step_at_ < stall_time) {
    stall_.clear();
  } else if (now - stall_asked_at_ >= stall_time) {
    stall_asked_at_ = now;
    const auto job = calls_.status(job_);
    const bool stalled =
        job.state == job_state::training && job.history.stalled_seconds.value() > 0;
    stall_ = (job.state == job_state::training && job.reason.empty()) || has_ended(job.state)
                 ? ""
                 : (stalled ? "stalled at step " + step_text(job.progress) : name_of(job.state)) +
                       (job.reason.empty() ? "" : ": " + job.reason);
  }
  return stall_;
}

} // namespace troupe
