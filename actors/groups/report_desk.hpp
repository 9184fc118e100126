#pragma once

#include "actors/groups/group_lock.hpp"
#include "actors/groups/remote_worker.hpp"
#include "troupe/group.hpp"

#include <thread>

namespace troupe::detail {

/// Takes the reports of a group's workers, and keeps the latest past the group's shutdown. It has
/// no queue: a worker waits for its reply. It is used under a `group_lock`.
class report_desk {
public:
  explicit report_desk(const group_options& options)
      : on_report_(options.on_report), first_(options.resume_from), checkpoint_(first_) {}

  /// Forgets all that was reported.
  void reset();

  /// Replies to a worker's request. It lets go of the lock for `on_report`.
  void serve(group_lock& lock, remote_worker& worker, frame request);

  /// Throws `std::logic_error` in `on_report`, whose thread would have to bring what it waits for.
  void refuse_wait() const;

  const std::optional<group_checkpoint>& checkpoint() const { return checkpoint_; }
  metric_map metrics(int rank) const;

private:
  shared_bytes checkpoint_for(remote_worker& worker, uint64_t call) const;
  void keep(const group_report& report);
  /// Returns why it failed, if it did.
  shared_bytes take(group_lock& lock, remote_worker& worker, const std::string& metrics);

  std::function<void(const group_report&)> on_report_;
  std::optional<group_checkpoint> first_;
  std::optional<group_checkpoint> checkpoint_;
  std::map<int, metric_map> metrics_; ///< By rank.
  std::thread::id calling_back_;
};

} // namespace troupe::detail
