#include "net/comm/communicator.hpp"

#include "config/errors.hpp"

#include <ATen/core/Tensor.h>

#include <system_error>

namespace troupe {
namespace {

void require_dense(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || !tensor.is_contiguous())
    throw std::invalid_argument("a collective needs a dense, contiguous tensor");
}

void require_reducible(at::ScalarType type) {
  for (const auto known :
       {at::kFloat, at::kDouble, at::kBFloat16, at::kHalf, at::kLong, at::kInt, at::kByte})
    if (type == known)
      return;
  throw std::invalid_argument(std::string("all_reduce cannot combine tensors of type ") +
                              c10::toString(type) +
                              "; use float32, float64, bfloat16, float16, int64, int32 or uint8");
}

} // namespace

// After one failure the members are out of step, so nothing more reaches the back end.
template <class Call>
void communicator::attempt(const Call& call) {
  if (failure_ || fenced())
    return;
  try {
    call();
  } catch (const interrupted&) {
    failure_ = std::current_exception();
  } catch (const communication_error&) {
    failure_ = std::current_exception();
  } catch (const std::system_error& error) {
    failure_ = std::make_exception_ptr(communication_error(error.what()));
  }
}

// The fence comes first: once it is set, an error is only an echo of some member's abort.
void communicator::throw_unless_healthy() const {
  if (fenced())
    throw interrupted();
  if (failure_)
    std::rethrow_exception(failure_);
}

void communicator::connect(const std::shared_ptr<rendezvous>& keys) {
  invariant(!connected_, "a communicator connects once");
  connected_ = true;
  keys_ = keys;
  attempt([&] { do_connect(keys); });
  throw_unless_healthy();
}

void communicator::expose(const at::Tensor& tensor) {
  invariant(connected_ || size() == 1, "connect comes before any operation");
  if (tensor.is_cpu() && tensor.numel() > 0)
    attempt([&] { do_expose(tensor); });
}

void communicator::start_all_reduce(const at::Tensor& tensor, reduction how) {
  invariant(connected_ || size() == 1, "connect comes before any operation");
  require_dense(tensor);
  require_reducible(tensor.scalar_type());
  invariant(how != reduction::fixed_point_sum ||
                (tensor.is_cpu() && tensor.scalar_type() == at::kFloat),
            "a fixed-point sum is of float32 on the host");
  attempt([&] { do_all_reduce(tensor, how); });
}

void communicator::start_broadcast(const at::Tensor& tensor, int root) {
  invariant(connected_ || size() == 1, "connect comes before any operation");
  require_dense(tensor);
  if (root < 0 || root >= size())
    throw std::invalid_argument("cannot broadcast from rank " + std::to_string(root) +
                                " in a world of " + std::to_string(size()));
  attempt([&] { do_broadcast(tensor, root); });
}

void communicator::start_transfers(std::span<const tensor_transfer> transfers) {
  invariant(connected_, "connect comes before any operation");
  for (const auto& each : transfers)
    require_dense(*each.tensor);
  attempt([&] { do_transfers(transfers); });
}

communicator& communicator::branch(const std::string& name, int rank, int size, bool on_one_node) {
  auto options = options_;
  options.rank = rank;
  options.size = size;
  options.node_starts.clear();
  if (on_one_node && options.kind == backend::gloo)
    options.kind = backend::shared_memory;
  const auto made = make_branch(options);
  std::shared_ptr<rendezvous> keys;
  {
    const std::lock_guard lock(branching_);
    throw_unless_healthy();
    branches_.push_back(made);
    keys = std::make_shared<prefixed_keys>(keys_, name);
  }
  made->connect(keys);
  return *made;
}

void communicator::wait() {
  attempt([&] { do_wait(); });
  throw_unless_healthy();
}

std::optional<communication_error> communicator::poll_failure() {
  const std::lock_guard lock(branching_);
  for (const auto& each : branches_)
    if (const auto failure = each->poll_failure())
      return communication_error(failure->what()); // A branch has ranks of its own.
  return do_poll_failure();
}

void communicator::fence() {
  const std::lock_guard lock(branching_);
  fenced_.store(true);
  for (const auto& each : branches_)
    each->fence();
}

// No branch is added after the fence.
void communicator::abort() {
  fence();
  for (const auto& each : branches_)
    each->abort();
  do_abort();
}

void communicator::close() {
  abort();
  for (const auto& each : branches_)
    each->close();
  do_close();
  keys_.reset();
}

} // namespace troupe
