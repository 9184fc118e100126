#include "cli/console/job_watcher.hpp"

namespace troupe {

job_watcher::job_watcher(console_state& console, screen& out) : console_(console), out_(out) {
  thread_ = std::jthread([this](const std::stop_token& stop) {
    do
      look(stop);
    while (sleep_unless_stopped(stop, std::chrono::milliseconds(500)));
  });
}

void job_watcher::look(const std::stop_token& stop) {
  // The lock is never waited for, nor held while the supervisor is asked.
  std::unique_lock lock(console_.in_use, std::try_to_lock);
  if (!lock)
    return;
  const auto cluster = console_.cluster;
  const auto address = to_string(cluster->address());
  // Whatever follows a job tells of a loss by itself.
  const bool is_told = std::ranges::any_of(
      console_.followers, [](const auto& each) { return !each.second->exit_status(); });
  lock.unlock();
  const auto is_still_ours = [&] { return lock.try_lock() && console_.cluster == cluster; };
  try {
    try {
      const auto running = cluster->calls().running_jobs(stop);
      if (std::exchange(lost_, {}).lock() == cluster)
        out_.line("attached to " + address + " again");
      if (is_still_ours())
        follow(running);
    } catch (const call_stopped&) {
      return;
    } catch (const std::runtime_error&) {
      if (std::exchange(lost_, cluster).lock() != cluster && !is_told)
        out_.line("lost the supervisor at " + address + "; this console waits for its return");
      has_looked_ = false;
      if (auto next = cluster->successor(); is_still_ours())
        console_.move_to(std::move(next), out_);
    }
  } catch (const std::runtime_error&) {
    return; // It is not back yet.
  }
}

void job_watcher::follow(const std::vector<job_id>& running) {
  constexpr size_t most_followers_kept = 100;
  auto& followers = console_.followers;
  for (auto old = followers.begin();
       followers.size() > most_followers_kept && old != followers.end();)
    old = old->second->exit_status() ? followers.erase(old) : std::next(old);
  for (const auto job : running) {
    if (followers.contains(job))
      continue;
    const auto name = "job " + std::to_string(job);
    out_.line(name + (has_looked_ ? " has started" : " is running"));
    followers[job] = std::make_unique<job_follower>(
        console_.cluster->calls(), job, out_,
        follow_options{.from_start = has_looked_, .prefix = name + ": "});
  }
  has_looked_ = true;
}

} // namespace troupe
