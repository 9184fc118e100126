// A member's operations, and the lanes that they run in.
#include "net/world/member.hpp"

#include "base/scope_exit.hpp"
#include "base/text.hpp"

#include <c10/util/StringUtil.h>

#include <thread>

namespace troupe::detail {
namespace {

constexpr size_t most_queued_operations = 100'000;

} // namespace

world_error world_member::error(const std::string& why, int suspect) const {
  return world_error("world " + in_quotes(options_.world) + ": " + why, suspect);
}

world_member::lane& world_member::lane_for(lane_kind kind, int peer) {
  if (peer < 0 || peer >= options_.size)
    throw input_error(c10::str("world ", in_quotes(options_.world), " has no rank ", peer,
                               "; its ranks are 0 to ", options_.size - 1));
  if (peer == options_.rank)
    throw input_error(c10::str("rank ", peer, " of world ", in_quotes(options_.world),
                               " cannot send to itself or receive from itself"));
  return lanes_[2 * static_cast<size_t>(peer) + static_cast<size_t>(kind)];
}

bool world_member::is_free(const lane& which) const {
  return (connected_ || ended_) && !which.busy && which.queue.empty();
}

std::optional<int> world_member::departed_peer(const lane& which) const {
  if (departed_.empty() || (which.peer >= 0 && !departed_.contains(which.peer)))
    return {};
  return which.peer >= 0 ? which.peer : departed_.begin()->first;
}

/// What one that has left has sent can still be received.
void world_member::refuse_if_hopeless(const lane& which) const {
  if (ended_)
    throw error(*ended_, suspect_);
  if (const auto peer = departed_peer(which); peer && which.kind != lane_kind::receiving)
    throw error(c10::str("rank ", *peer, " has left"), *peer);
}

/// Call it while handling what the links threw.
void world_member::explain_failure(lock_type& lock, const lane& which) {
  lock.lock();
  const auto peer = departed_peer(which);
  const bool was_cut = peer && departed_.at(*peer).released;
  try {
    throw;
  } catch (const collective_mismatch&) {
    throw;
  } catch (const communication_error& failure) {
    if (!was_cut)
      ask_for_fence(c10::str("rank ", options_.rank, " has lost contact: ", failure.what()),
                    failure.suspect());
  } catch (const std::exception& failure) {
    // The members may be out of step now.
    const std::string_view text = failure.what();
    if (!was_cut)
      ask_for_fence(c10::str("rank ", options_.rank, " failed: ", text.substr(0, text.find('\n'))),
                    options_.rank);
  }
  if (ended_)
    throw error(*ended_, suspect_);
  throw error(c10::str("rank ", *peer, " has left"), *peer);
}

/// Does `work` as the lane's next operation. The lock is held before and after.
template <class Work>
auto world_member::perform(lock_type& lock, lane& which, const Work& work) {
  refuse_if_hopeless(which);
  which.busy = true;
  which.idle_receive.store(which.kind == lane_kind::receiving, std::memory_order_relaxed);
  lock.unlock();
  bool counts = which.kind == lane_kind::collective;
  const scope_exit free_the_lane([&] {
    if (!lock)
      lock.lock();
    which.busy = false;
    which.done += counts ? 1 : 0;
    if (!which.queue.empty())
      which.wake.notify_one();
    if (ended_)
      changed_.notify_all();
    if (!departed_.empty())
      release_the_departed();
  });
  try {
    auto result = work();
    counts = true;
    return result;
  } catch (const std::exception&) {
    explain_failure(lock, which);
  }
}

/// The same for a caller that waits anyway.
template <class Work>
auto world_member::perform_in_turn(lane& which, const Work& work) {
  lock_type lock(mutex_);
  if (is_free(which))
    return perform(lock, which, work);
  decltype(work()) result;
  std::exception_ptr mismatch;
  const auto queued = enqueue(which, [&] {
    try {
      result = work();
    } catch (const collective_mismatch&) {
      mismatch = std::current_exception();
    }
    return tensor_list();
  });
  lock.unlock();
  queued.wait();
  if (mismatch)
    std::rethrow_exception(mismatch);
  return result;
}

operation world_member::enqueue(lane& which, std::function<tensor_list()> work) {
  const auto state = std::make_shared<operation_state>();
  if (ended_) {
    state->end({}, std::make_exception_ptr(error(*ended_, suspect_)));
    return operation(state);
  }
  if (queued_ >= most_queued_operations)
    throw std::length_error(c10::str("world ", in_quotes(options_.world), " has ", queued_,
                                     " operations queued, which is the most; wait for some"));
  if (!which.has_thread)
    std::thread([self = shared_from_this(), &which] { self->serve(which); }).detach();
  which.has_thread = true;
  ++queued_;
  which.queue.push_back({state, std::move(work)});
  which.wake.notify_one();
  return operation(state);
}

void world_member::serve(lane& which) {
  ::pthread_setname_np(::pthread_self(), "troupe-world");
  lock_type lock(mutex_);
  for (;;) {
    which.wake.wait(lock,
                    [&] { return ended_ || (connected_ && !which.busy && !which.queue.empty()); });
    if (ended_)
      return;
    const auto next = std::move(which.queue.front());
    which.queue.pop_front();
    --queued_;
    try {
      next.state->end(perform(lock, which, next.work), nullptr);
    } catch (const collective_mismatch& mismatch) {
      next.state->end({}, std::make_exception_ptr(error(mismatch.what())));
    } catch (const world_error&) {
      next.state->end({}, std::current_exception());
    }
  }
}

tagged_tensor world_member::receive_now(lane& which, const at::Tensor& into) {
  return links_->receive(into, which.peer, [&which] {
    // `leave` takes the flag too, and only one of the two may go on.
    if (!which.idle_receive.exchange(false))
      throw interrupted();
  });
}

operation world_member::start_send(const tagged_tensor& message, int to) {
  auto& which = lane_for(lane_kind::sending, to);
  tensor_label::of(message.tensor);
  const auto work = [this, message, to] {
    links_->send(message, to);
    return tensor_list();
  };
  lock_type lock(mutex_);
  if (ended_ || !is_free(which) || !links_->can_send_at_once(message.tensor, to))
    return enqueue(which, work);
  const auto state = std::make_shared<operation_state>();
  try {
    state->end(perform(lock, which, work), nullptr);
  } catch (const world_error&) {
    state->end({}, std::current_exception());
  }
  return operation(state);
}

operation world_member::start_receive(const at::Tensor& into, int from) {
  auto& which = lane_for(lane_kind::receiving, from);
  if (into.defined())
    require_writable(into);
  lock_type lock(mutex_);
  return enqueue(which,
                 [this, &which, into] { return tensor_list{receive_now(which, into).tensor}; });
}

operation world_member::start(const collective_call& call) {
  call.check(options_.rank, options_.size);
  lock_type lock(mutex_);
  return enqueue(collectives_lane(), [this, call] { return links_->run(call); });
}

void world_member::send(const tagged_tensor& message, int to) {
  auto& which = lane_for(lane_kind::sending, to);
  tensor_label::of(message.tensor);
  perform_in_turn(which, [&] {
    links_->send(message, to);
    return true;
  });
}

tagged_tensor world_member::receive(const at::Tensor& into, int from) {
  auto& which = lane_for(lane_kind::receiving, from);
  if (into.defined())
    require_writable(into);
  try {
    return perform_in_turn(which, [&] { return receive_now(which, into); });
  } catch (const collective_mismatch& mismatch) {
    throw error(mismatch.what());
  }
}

tensor_list world_member::run(const collective_call& call) {
  call.check(options_.rank, options_.size);
  return perform_in_turn(collectives_lane(), [&] { return links_->run(call); });
}

} // namespace troupe::detail
