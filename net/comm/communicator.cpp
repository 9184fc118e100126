#include "net/comm/communicator.hpp"

#include "base/errors.hpp"
#include "net/comm/transport.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <system_error>

namespace troupe {

std::shared_ptr<communicator> make_communicator(const communicator_options& options) {
  invariant(options.rank >= 0 && options.rank < options.size, "ranks are 0 to size - 1");
  if (options.kind == backend::nccl)
    return make_nccl_communicator(options);
  const auto nodes = std::ssize(options.node_starts);
  return options.kind == backend::tcp && nodes > 0 && nodes < options.size
             ? make_tiered_communicator(options)
             : make_host_communicator(options);
}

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

std::shared_ptr<std::byte> communicator::allocate_shared(size_t bytes) {
  invariant(connected_ || size() == 1, "connect comes before any operation");
  std::shared_ptr<std::byte> memory;
  if (bytes > 0)
    attempt([&] { memory = do_allocate_shared(bytes); });
  return memory;
}

void communicator::admit(const collective& operation) {
  using enum collective_kind;
  invariant(connected_ || size() == 1, "connect comes before any operation");
  const auto& data = operation.data;
  const auto require = [](bool holds, const char* otherwise) {
    if (!holds)
      throw std::invalid_argument(otherwise);
  };
  if (operation.root < 0 || operation.root >= size())
    throw std::invalid_argument(
        fmt::format("there is no rank {} in a world of {}", operation.root, size()));
  require(!operation.reduces() || data.type != data_type::opaque,
          "only float32, float64, bfloat16, float16, int64, int32 and uint8 can be reduced");
  require(operation.how != reduction::fixed_point_sum ||
              (data.type == data_type::float32 && options_.kind != backend::nccl),
          "a fixed-point sum is of float32, between CPU workers");
  require((operation.kind != all_gather && operation.kind != reduce_scatter) ||
              data.count % static_cast<size_t>(size()) == 0,
          "the buffer must have an equal share for each member");
  const auto listed = operation.kind >= all_to_all ? size() : 0;
  require(std::ssize(operation.sent) == listed && std::ssize(operation.received) == listed,
          "sends and receives take a buffer for each rank, which may be empty");
  const auto hold = [&](const buffer& each) {
    require(each.device < 0 ||
                (options_.kind == backend::nccl && each.device == std::max(options_.device, 0)),
            "a buffer must be on the host, or on the communicator's GPU");
    if (each.owner)
      owners_.push_back(each.owner);
  };
  hold(data);
  std::ranges::for_each(operation.sent, hold);
  std::ranges::for_each(operation.received, hold);
}

void communicator::start(const collective& operation) {
  admit(operation);
  attempt([&] { do_start(operation, false); });
}

void communicator::run(const collective& operation) {
  admit(operation);
  attempt([&] { do_start(operation, true); });
  wait();
}

void communicator::hold_back(void* stream) {
  attempt([&] { do_hold_back(stream); });
  throw_unless_healthy();
}

communicator& communicator::branch(const std::string& name, int rank, int size, bool on_one_node) {
  auto options = options_;
  options.rank = rank;
  options.size = size;
  options.node_starts.clear();
  if (on_one_node && options.kind == backend::tcp)
    options.kind = backend::shared_memory;
  const auto made = make_communicator(options);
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

void communicator::wait(const condition& also) {
  attempt([&] { do_wait(also); });
  throw_unless_healthy();
  owners_.clear();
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
  owners_.clear();
  keys_.reset();
}

} // namespace troupe
