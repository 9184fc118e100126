#pragma once

#include "actors/calls/signals.hpp"
#include "actors/state/lease.hpp"
#include "actors/state/ranking.hpp"
#include "troupe/group_report.hpp"

#include <map>

namespace troupe::detail {

class pending_call;
class process_group_state;
class report_desk;
class roster;

/// A group's worker, as its driver knows it. All of it is used under a `group_lock`.
class remote_worker {
public:
  /// Sends unless it is lost.
  void tell(signal_kind kind, uint64_t id, shared_bytes bytes = {}) const;

  void on(frame given);

  /// Fails its calls and ends its process group. The first cause stays.
  void lose(const std::string& cause);

  lease terms;
  std::weak_ptr<roster> home;
  std::shared_ptr<remote_worker> replacement; ///< Its replacement, once that is set up.
  std::string cluster;
  worker_id seniority = 0; ///< Its id, or for a replacement that of the first in its place.
  int pid = 0;
  uint16_t port = 0;
  worker_ranks ranks;
  std::shared_ptr<frame_link> link;
  std::shared_ptr<process_group_state> world; ///< Until that ends.
  /// By the call's id: the call, and which of its parts this worker runs.
  std::map<uint64_t, std::pair<std::shared_ptr<pending_call>, size_t>> unanswered;
  std::shared_ptr<report_desk> reports;    ///< Its group's.
  std::optional<group_checkpoint> offered; ///< Until the report that it goes with.
  std::string end_reason; ///< Set once it is meant to end: the cause to give for that.
  std::optional<std::string> lost;
  bool reaped = false;
  std::string open_line; ///< Output that has no line break yet.
};

using worker_list = std::vector<std::shared_ptr<remote_worker>>;

/// The workers with their seats, in the order of the ranks. `seat::worker` is the worker's id.
std::vector<std::pair<std::shared_ptr<remote_worker>, seat>> seated(const worker_list& workers,
                                                                    bool in_list_order);

/// The compute threads that these workers have at each address.
std::map<std::string, int> threads_by_address(const worker_list& workers);

worker_ranks ranks_of(const seat& place);

/// The worker with this rank. Throws `input_error`.
const std::shared_ptr<remote_worker>& at_rank(const worker_list& ranked, int rank);

} // namespace troupe::detail
