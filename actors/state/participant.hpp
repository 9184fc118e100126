#pragma once

#include "actors/state/protocol.hpp"

namespace troupe {

/// A worker's half of the regroup protocol. Pure: the worker's actor feeds it orders and news from
/// the compute thread, does the duty that it returns, and then sends `report()`.
class participant {
public:
  enum class duty { none, prepare, form, fence, abort, load, save, release };

  explicit participant(worker_id worker) { state_.worker = worker; }

  duty on(const order& given);
  duty on(const form_order& given);

  void built(const fingerprint& has, const std::string& identity) {
    state_.has = has;
    state_.identity = identity;
  }

  /// Preparing, loading or parking has ended, and the compute thread holds `step`.
  void rested(int64_t step);
  void synced(int64_t step);
  void holds(const holding& held) { state_.held = held; }
  void finished();
  void lost_contact(const std::string& problem, int suspect);
  /// The fence came while it was still trying to reach `rank`; -1 if it was not.
  void gave_up_on(int rank);
  void failed(const std::string& failure, failure_kind kind);
  void released();
  void wants_briefing(bool wants) { state_.wants_briefing = wants; }
  void leads(bool is_leader) { state_.leads = is_leader; }

  const member_report& report() const { return state_; }

  /// The answer to an order from `job`, which may be one that this worker has left.
  member_report report_to(job_id job) const;

  /// Whether it has a communicator that is not fenced.
  bool running() const;

private:
  member_report state_;
};

} // namespace troupe
