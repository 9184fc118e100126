#pragma once

#include "cli/session/connection.hpp"

#include <thread>

namespace troupe {

/// Keeps a cluster's status fresh, through restarts of its supervisor. It asks from threads of its
/// own, so a supervisor that hangs holds nobody up.
class cluster_feed {
public:
  struct snapshot {
    std::shared_ptr<const cluster_status> cluster;
    std::string trouble; ///< Why that is out of date, if it is.
  };

  cluster_feed(std::shared_ptr<connection> cluster, cluster_status first);

  /// The same pointer until there is news.
  snapshot latest();

  /// Hears of this job's end at once: a `run` that hosts it will be gone before the next question.
  void await_end_of(job_id job);

private:
  void poll(const std::stop_token& stop);
  void note_end(const job_status& job);

  std::mutex mutex_;
  std::shared_ptr<connection> link_;
  std::shared_ptr<const cluster_status> status_;
  std::chrono::steady_clock::time_point heard_at_ = std::chrono::steady_clock::now();
  bool lost_ = false;
  std::pair<std::shared_ptr<connection>, job_id> awaited_;
  std::jthread end_waiter_;
  std::jthread poller_;
};

} // namespace troupe
