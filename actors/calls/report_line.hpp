#pragma once

#include "actors/calls/signals.hpp"
#include "troupe/group_report.hpp"

#include <condition_variable>
#include <mutex>

namespace troupe {

/// Carries a worker's reports to its driver, which replies to each in turn. Any thread may call it.
/// A wait ends with the reply, or with the process when the driver hangs up.
class report_line {
public:
  /// So many scalars may be under way before the next one waits.
  static constexpr uint64_t most_unanswered = 1000;

  void connect(std::shared_ptr<frame_link> driver);
  void on_reply(frame given);

  /// From here on, requests are this call's, and the errors of earlier ones are forgotten.
  void begin_call(uint64_t call);

  std::optional<group_checkpoint> fetch_checkpoint();

  // These throw what the driver has said against any of the call's reports so far.

  /// Returns before the reply.
  void post(const metric_map& metrics);
  void report(const metric_map& metrics, const std::optional<group_checkpoint>& checkpoint);
  /// Waits for the replies to all that was posted.
  void flush();

private:
  void request(signal_kind kind, shared_bytes bytes);
  void await(uint64_t unanswered);

  std::mutex turn_; ///< Held from a request to the end of its wait.

  std::mutex mutex_; ///< For what follows.
  std::condition_variable replied_;
  std::shared_ptr<frame_link> driver_;
  uint64_t call_ = 0;
  uint64_t sent_ = 0;
  uint64_t sent_before_call_ = 0;
  uint64_t answered_ = 0;
  std::optional<std::string> refusal_;
  std::optional<group_checkpoint> fetched_;
};

} // namespace troupe
