#pragma once

#include "actors/groups/group_lock.hpp"
#include "actors/groups/remote_worker.hpp"
#include "troupe/future.hpp"

namespace troupe::detail {

/// One call on one or more workers. Unless said otherwise, it is used under a `group_lock`.
class pending_call {
public:
  struct part {
    std::shared_ptr<remote_worker> worker;
    int rank = 0;
    shared_bytes request;
    /// None until the worker has said anything, and for a worker that was lost first.
    std::optional<signal_kind> answer;
    bool ended = false;
    std::string bytes;
    std::string role; ///< Follows the worker's name if it is lost, such as `, which runs "a",`.
  };

  /// Sends each part its request. `what` names the call in messages.
  static std::shared_ptr<pending_call> start(signal_kind kind, std::string what,
                                             std::vector<part> parts);

  /// Starts `call` on all of `ranked`, or on one rank. Throws `input_error` for a bad rank.
  /// It does not start in a worker for which the process group `within` has ended.
  static std::shared_ptr<pending_call> start(const remote_call& call, const worker_list& ranked,
                                             std::optional<int> rank,
                                             const process_group_state* within = nullptr);

  void answered(size_t at, signal_kind answer, std::string bytes);
  void lose(size_t at);
  void cancel();

  /// Cancels, and counts as cancelled at once, unless it is settled.
  void abandon();

  /// Whether it has ended everywhere, or has failed for a known cause.
  bool settled() const { return ended() || cause_ || abandoned_; }
  bool ended() const { return open_ == 0; }

  /// Once it is settled: throws why it failed, if it did.
  void throw_failure() const;

  /// Throws `std::logic_error` if this thread has to bring an answer that is still missing.
  void refuse_own_wait() const;

  /// Waits until it is settled, and throws why it failed. Returns false at the deadline.
  bool await(group_lock& lock, instant deadline) const;

  /// Once it has succeeded, these no longer change and need no lock.
  const std::vector<part>& parts() const { return parts_; }
  const std::string& what() const { return what_; }

  // For the execution of a graph, which has one result, and whose workers wait for each other.
  std::function<void(const pending_call&, const std::function<void(unpacker&)>& take)> read_whole;
  std::function<void()> free_waiters;

  /// The checkpoint that its workers get, or null for none. It is set from when the first of them
  /// asks until the call has ended.
  std::optional<shared_bytes> resumes_from;

private:
  void end(size_t at);

  uint64_t id_ = 0;
  std::string what_;
  std::vector<part> parts_;
  size_t open_ = 0;
  bool cancelled_ = false;
  bool abandoned_ = false;
  /// The first part to fail, but for those that were only interrupted by another's failure.
  std::optional<size_t> cause_;
};

/// The error for a worker that is lost. `when` is such as ` during "train"`, or empty.
worker_lost loss_of(const remote_worker& worker, int rank, const std::string& when,
                    const std::string& role = {});

} // namespace troupe::detail
