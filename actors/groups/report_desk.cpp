#include "actors/groups/report_desk.hpp"

#include "actors/groups/pending_call.hpp"
#include "base/scope_exit.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

namespace troupe::detail {

void report_desk::reset() {
  checkpoint_ = first_;
  metrics_.clear();
}

void report_desk::serve(group_lock& lock, remote_worker& worker, frame request) {
  const auto kind = static_cast<signal_kind>(request.kind);
  if (kind == signal_kind::checkpoint) {
    worker.offered.emplace(share(std::move(request.bytes)));
  } else if (kind == signal_kind::checkpoint_wanted) {
    if (auto bytes = checkpoint_for(worker, request.id))
      return worker.tell(signal_kind::checkpoint, 0, std::move(bytes));
  } else if (auto refusal = take(lock, worker, request.bytes)) {
    return worker.tell(signal_kind::report_refused, 0, std::move(refusal));
  }
  worker.tell(signal_kind::taken, 0);
}

// A quick worker may report the next before a slow one asks, so a call keeps its first answer.
shared_bytes report_desk::checkpoint_for(remote_worker& worker, uint64_t call) const {
  auto latest = checkpoint_ ? checkpoint_->packed() : nullptr;
  const auto found = worker.unanswered.find(call);
  if (found == worker.unanswered.end())
    return latest;
  auto& given = found->second.first->resumes_from;
  if (!given)
    given = latest;
  return *given;
}

shared_bytes report_desk::take(group_lock& lock, remote_worker& worker,
                               const std::string& metrics) {
  group_report report{.rank = worker.ranks.rank, .checkpoint = std::exchange(worker.offered, {})};
  // Its replacement may have gone on from an earlier one.
  if (worker.lost && report.checkpoint)
    return {};
  try {
    report.metrics = unpacked<metric_map>(metrics);
    keep(report);
    calling_back_ = std::this_thread::get_id();
    lock.unlock();
    const scope_exit afterwards([&] {
      lock.lock();
      calling_back_ = {};
    });
    if (on_report_)
      on_report_(report);
    return {};
  } catch (const std::exception& error) {
    return share(fmt::format("the driver refused a report: {}", error.what()));
  } catch (...) {
    return share("the driver refused a report with something that is not a std::exception");
  }
}

void report_desk::keep(const group_report& report) {
  constexpr size_t most_names = 1000;
  constexpr size_t longest_name = 100;
  auto& latest = metrics_[report.rank];
  auto names = latest.size();
  for (const auto& [name, value] : report.metrics) {
    if (name.empty() || name.size() > longest_name)
      throw std::invalid_argument(fmt::format("a metric needs a name of 1 to {} bytes, not {}",
                                              longest_name, in_quotes(name)));
    if (!latest.contains(name) && ++names > most_names)
      throw std::invalid_argument(fmt::format("a rank can have {} metrics, and {} is one more",
                                              most_names, in_quotes(name)));
  }
  for (const auto& [name, value] : report.metrics)
    latest[name] = value;
  if (report.checkpoint)
    checkpoint_ = report.checkpoint;
}

void report_desk::refuse_wait() const {
  if (calling_back_ == std::this_thread::get_id())
    throw std::logic_error("on_report cannot wait for its own group; to stop the call, throw, or "
                           "cancel its future");
}

metric_map report_desk::metrics(int rank) const {
  const auto found = metrics_.find(rank);
  return found != metrics_.end() ? found->second : metric_map();
}

} // namespace troupe::detail
