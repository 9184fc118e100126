#include "net/world/operation.hpp"

#include "base/shared_monitor.hpp"

namespace troupe {
namespace {

/// One lock for all worlds, so that a wait can span them.
using operation_lock = detail::shared_monitor<operation>;

} // namespace

void detail::operation_state::end(tensor_list made, std::exception_ptr failed) {
  static uint64_t ended_so_far = 0;
  {
    const operation_lock lock;
    if (ended_as != 0)
      return;
    ended_as = ++ended_so_far;
    results = std::move(made);
    failure = std::move(failed);
  }
  operation_lock::notify();
}

bool operation::wait_for(std::chrono::milliseconds timeout) const {
  return wait_any({*this}, timeout).has_value();
}

void operation::wait() const {
  wait_all({*this});
}

at::Tensor operation::tensor() const {
  wait();
  return state_->results.empty() ? at::Tensor() : state_->results.front();
}

std::vector<at::Tensor> operation::tensors() const {
  wait();
  return state_->results;
}

void wait_all(const std::vector<operation>& operations) {
  std::exception_ptr failure;
  operation_lock().wait(detail::never(), [&] {
    bool all_ended = true;
    for (const auto& each : operations) {
      all_ended = all_ended && each.state_->ended_as != 0;
      failure = failure ? failure : each.state_->failure;
    }
    return all_ended || failure;
  });
  if (failure)
    std::rethrow_exception(failure);
}

std::optional<size_t> wait_any(const std::vector<operation>& operations,
                               std::chrono::milliseconds timeout) {
  if (operations.empty())
    throw input_error("wait_any needs one operation or more");
  // Taking the oldest lets no world starve another. Less 1, one that has not ended comes last.
  const auto age = [](const operation& each) { return each.state_->ended_as - 1; };
  auto first = operations.begin();
  const bool found = operation_lock().wait(detail::deadline_after(timeout), [&] {
    first = std::ranges::min_element(operations, {}, age);
    return first->state_->ended_as != 0;
  });
  return found ? std::optional<size_t>(first - operations.begin()) : std::nullopt;
}

} // namespace troupe
