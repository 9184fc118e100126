#include "cli/session/job_follower.hpp"

#include "base/sleep.hpp"
#include "cli/display/line_joiner.hpp"
#include "cli/display/progress.hpp"
#include "cli/session/command.hpp"

#include <regex>
#include <sstream>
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
  std::jthread output;
  if (options_.shows_output)
    output = std::jthread([this](const std::stop_token& over) { show_output(over); });
  const auto ended =
      calls_.follow(job_, options_.from_start, {on_event, on_progress, on_detached}, stop);
  has_ended_ = true;
  if (ended && output.joinable())
    output.join();
  return ended ? report_ending(out_, *ended, story) : exit_done;
}

/// Prints what the job marks as shown, which is the output of its leader.
void job_follower::show_output(const std::stop_token& stop) {
  static const std::regex styles("\x1b\\[[0-9;]*[A-Za-z]");
  line_joiner joiner;
  const auto print = [&](const std::string& text) {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line) && !lines.eof();) {
      // Of the script's own progress bar, only the last state.
      line.erase(line.find_last_not_of('\r') + 1);
      line = std::regex_replace(line.substr(line.rfind('\r') + 1), styles, "");
      std::ranges::replace(line, '\t', ' ');
      out_.line(options_.prefix + line);
    }
  };
  const auto take = [&](const output_chunk& chunk) {
    if (chunk.shown)
      print(joiner.add(chunk.text, ""));
  };
  // A supervisor that keeps its state may be away for a while.
  while (!stop.stop_requested()) {
    try {
      calls_.read_logs(job_, -1, true, take, stop);
      break;
    } catch (const std::runtime_error&) {
      if (has_ended_ || !sleep_unless_stopped(stop, std::chrono::milliseconds(500)))
        break;
    }
  }
  print(joiner.finish(""));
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
  const auto line = stall.empty() ? progress_line(progress) : stall;
  if (std::exchange(line_printed_, line) != line)
    out_.line(options_.prefix + line);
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
