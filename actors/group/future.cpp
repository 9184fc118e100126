#include "troupe/future.hpp"

#include "actors/group/pending_call.hpp"
#include "actors/group/roster.hpp"

#include <fmt/format.h>

namespace troupe::detail {

bool future_base::wait_for(std::chrono::milliseconds timeout) const {
  return group_lock().wait(deadline_after(timeout), [this] { return call_->settled(); });
}

void future_base::cancel() const {
  const group_lock lock;
  call_->cancel();
}

void future_base::cancel_by_force(std::chrono::milliseconds grace) const {
  // A worker in which the call is only queued is not to be killed, so each gets time to say so.
  constexpr std::chrono::seconds answer_time{2};
  const auto& parts = call_->parts();
  // It may come to hold the last reference to a group, which must not end under the lock.
  std::map<std::shared_ptr<roster>, worker_list> stuck;
  {
    group_lock lock;
    const auto answers_due = deadline_after(answer_time);
    call_->cancel();
    lock.wait(deadline_after(grace), [this] { return call_->ended(); });
    lock.wait(answers_due, [&] {
      return std::ranges::all_of(parts, [](auto& each) { return each.ended || each.answer; });
    });
    for (const auto& each : parts)
      if (!each.ended)
        stuck[each.worker->home.lock()].push_back(each.worker);
  }
  for (const auto& [home, workers] : stuck)
    if (home)
      home->replace(workers, "was killed to cancel " + call_->what());
}

void future_base::read(const std::function<void(unpacker&)>& take) const {
  {
    group_lock lock;
    call_->await(lock, never());
  }
  for (const auto& each : call_->parts()) {
    try {
      unpacker in(each.bytes);
      take(in);
    } catch (const type_mismatch& error) {
      throw std::invalid_argument(
          fmt::format("the result of {} from rank {}: {}", call_->what(), each.rank, error.what()));
    }
  }
}

} // namespace troupe::detail
