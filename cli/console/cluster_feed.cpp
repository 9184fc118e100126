#include "cli/console/cluster_feed.hpp"

#include "cli/display/progress.hpp"
#include "cli/session/interrupts.hpp"

#include <cmath>

namespace troupe {

cluster_feed::cluster_feed(std::shared_ptr<connection> cluster, cluster_status first)
    : link_(std::move(cluster)), status_(std::make_shared<cluster_status>(std::move(first))),
      poller_([this](const std::stop_token& stop) { poll(stop); }) {}

cluster_feed::snapshot cluster_feed::latest() {
  constexpr double worrying_seconds = 3;
  const std::scoped_lock lock(mutex_);
  const double age =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - heard_at_).count();
  if (!lost_ && age < worrying_seconds)
    return {status_, ""};
  return {status_, "the supervisor " + std::string(lost_ ? "is gone" : "does not answer") +
                       "; this is how things stood " + time_text(std::ceil(age)) + " ago"};
}

void cluster_feed::await_end_of(job_id job) {
  std::unique_lock lock(mutex_);
  const std::pair wanted(link_, job);
  lock.unlock();
  if (std::exchange(awaited_, wanted) == wanted)
    return;
  end_waiter_ = std::jthread([this, wanted](const std::stop_token& stop) {
    try {
      if (const auto end = wanted.first->calls().follow(wanted.second, false, {}, stop))
        note_end(*end);
    } catch (const std::runtime_error&) {
      return; // `poll` tells of the loss.
    }
  });
}

void cluster_feed::note_end(const job_status& job) {
  const std::scoped_lock lock(mutex_);
  auto changed = *status_;
  for (auto& each : changed.jobs)
    if (each.id == job.id)
      each = job;
  status_ = std::make_shared<cluster_status>(std::move(changed));
}

void cluster_feed::poll(const std::stop_token& stop) {
  // Only this thread changes `link_`.
  while (sleep_unless_stopped(stop, std::chrono::milliseconds(500))) {
    std::unique_lock lock(mutex_);
    const auto before = status_;
    const bool was_lost = lost_;
    lock.unlock();
    try {
      if (auto next = was_lost ? link_->successor() : nullptr) {
        const std::scoped_lock swap(mutex_);
        link_.swap(next);
      }
      auto fresh = std::make_shared<cluster_status>(link_->calls().status(stop));
      lock.lock();
      if (status_ == before) // Or else a job has ended meanwhile, which is the later news.
        status_ = std::move(fresh);
      heard_at_ = std::chrono::steady_clock::now();
      lost_ = false;
    } catch (const std::runtime_error&) {
      lock.lock();
      lost_ = true;
    }
  }
}

} // namespace troupe
