#include "troupe/future.hpp"

#include "actors/groups/pending_call.hpp"
#include "actors/groups/roster.hpp"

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
  constexpr std::chrono::milliseconds unwinding_time{500};
  const auto& parts = call_->parts();
  // It may come to hold the last reference to a group, which must not end under the lock.
  std::map<std::shared_ptr<roster>, worker_list> stuck;
  {
    group_lock lock;
    call_->refuse_own_wait();
    const auto answers_due = deadline_after(answer_time);
    call_->cancel();
    lock.wait(deadline_after(grace), [this] { return call_->ended(); });
    if (call_->free_waiters && !call_->ended()) {
      call_->free_waiters();
      lock.wait(deadline_after(unwinding_time), [this] { return call_->ended(); });
    }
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
  const pending_call::part* from = nullptr;
  try {
    if (call_->read_whole)
      return call_->read_whole(*call_, take);
    for (const auto& each : call_->parts()) {
      from = &each;
      unpacker in(each.bytes);
      take(in);
    }
  } catch (const type_mismatch& error) {
    throw std::invalid_argument(
        fmt::format("the result of {}{}: {}", call_->what(),
                    from != nullptr ? fmt::format(" from rank {}", from->rank) : "", error.what()));
  }
}

} // namespace troupe::detail
