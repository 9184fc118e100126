#include "actors/calls/report_line.hpp"

namespace troupe {

void report_line::connect(std::shared_ptr<frame_link> driver) {
  const std::scoped_lock lock(mutex_);
  driver_ = std::move(driver);
}

void report_line::on_reply(frame given) {
  const auto kind = static_cast<signal_kind>(given.kind);
  const std::scoped_lock lock(mutex_);
  ++answered_;
  if (kind == signal_kind::checkpoint)
    fetched_.emplace(share(std::move(given.bytes)));
  else if (kind == signal_kind::report_refused && answered_ > sent_before_call_ && !refusal_)
    refusal_ = std::move(given.bytes);
  replied_.notify_all();
}

void report_line::begin_call(uint64_t call) {
  const std::scoped_lock lock(mutex_);
  call_ = call;
  sent_before_call_ = sent_;
  refusal_.reset();
}

void report_line::post(const metric_map& metrics) {
  const std::scoped_lock turn(turn_);
  await(most_unanswered - 1);
  request(signal_kind::report, packed(metrics));
}

void report_line::report(const metric_map& metrics,
                         const std::optional<group_checkpoint>& checkpoint) {
  auto bytes = packed(metrics);
  const std::scoped_lock turn(turn_);
  if (checkpoint)
    request(signal_kind::checkpoint, checkpoint->packed());
  request(signal_kind::report, std::move(bytes));
  await(0);
}

std::optional<group_checkpoint> report_line::fetch_checkpoint() {
  const std::scoped_lock turn(turn_);
  request(signal_kind::checkpoint_wanted, {});
  std::unique_lock lock(mutex_);
  replied_.wait(lock, [this] { return answered_ == sent_; });
  return std::exchange(fetched_, {});
}

void report_line::flush() {
  const std::scoped_lock turn(turn_);
  await(0);
}

void report_line::request(signal_kind kind, shared_bytes bytes) {
  const std::scoped_lock lock(mutex_);
  ++sent_;
  send_signal(*driver_, kind, call_, std::move(bytes));
}

void report_line::await(uint64_t unanswered) {
  std::unique_lock lock(mutex_);
  replied_.wait(lock, [&] { return sent_ - answered_ <= unanswered; });
  if (const auto refusal = std::exchange(refusal_, {}))
    throw std::runtime_error(*refusal);
}

} // namespace troupe
