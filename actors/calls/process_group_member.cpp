#include "actors/calls/process_group_member.hpp"

#include "actors/calls/named_worlds.hpp"
#include "base/host_probe.hpp"
#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "net/tcp.hpp"

#include <ATen/ops/full.h>
#include <c10/util/StringUtil.h>

namespace troupe {
namespace {

using variable_list = std::vector<std::pair<const char*, std::string>>;

variable_list world_variables(const world_order& order, const std::string& master_port) {
  const auto& ranks = order.ranks;
  return {{"RANK", std::to_string(ranks.rank)},
          {"WORLD_SIZE", std::to_string(ranks.world_size)},
          {"LOCAL_RANK", std::to_string(ranks.local_rank)},
          {"LOCAL_WORLD_SIZE", std::to_string(ranks.local_world_size)},
          {"NODE_RANK", std::to_string(ranks.node_rank)},
          {"GROUP_RANK", std::to_string(ranks.node_rank)},
          {"MASTER_ADDR", order.master_address},
          {"MASTER_PORT", master_port}};
}

} // namespace

void process_group_member::connect() {
  world_options wanted{.backend = name_of(order_.kind)};
  if (order_.kind != backend::nccl)
    wanted.device = at::kCPU;
  auto options = own_member_options(wanted);
  options.world = order_.name;
  options.rank = rank();
  options.size = size();
  options.spare_cores = order_.host_threads <= probe_cpus();
  options.timeout = std::chrono::milliseconds::max();
  options.plain = true;
  options.on_end = [driver = driver_, id = number()](const std::string& why) {
    send_signal(*driver, signal_kind::end_world, id, share(why));
  };
  const auto member = detail::world_member::join(options);
  {
    const std::scoped_lock lock(mutex_);
    member_ = member;
    if (given_up_)
      member->give_up(*given_up_);
  }
  attempt("forming", [&] { member->formed().wait(); });
  // troupe has no use for this port. It is for code that opens a store of its own.
  const auto port = at::full(
      {1}, rank() == 0 ? local_endpoint(tcp_listen({options.address, 0}).get()).port : 0, at::kInt);
  broadcast(port, 0);
  for (const auto& [name, value] : world_variables(order_, std::to_string(port.item<int>())))
    ::setenv(name, value.c_str(), 1);
}

void process_group_member::leave() {
  // Two NCCL communicators must not be at work on one GPU.
  if (member_ && order_.kind == backend::nccl)
    member_->await_teardown(std::chrono::milliseconds(order_.timeout_ms));
  for (const auto& [name, value] : world_variables({}, ""))
    ::unsetenv(name);
}

detail::tensor_list process_group_member::run(const detail::collective_call& call) {
  detail::tensor_list results;
  attempt(call.name(), [&] { results = member_->run(call); });
  return results;
}

void process_group_member::attempt(const char* name, const std::function<void()>& operation) {
  const auto note_wait = [this](const char* in) {
    const std::scoped_lock lock(mutex_);
    waits_in_ = in;
    waits_since_ = std::chrono::steady_clock::now();
  };
  note_wait(name);
  const scope_exit afterwards([&] { note_wait(nullptr); });
  try {
    operation();
  } catch (const communication_error& error) {
    give_up(c10::str("rank ", rank(), " lost contact: ", error.what()));
    throw communication_error("its process group has ended: " + *member_->ended());
  }
}

void process_group_member::give_up(const std::string& why) {
  const std::scoped_lock lock(mutex_);
  if (given_up_)
    return;
  given_up_ = why;
  if (member_)
    member_->give_up(why);
}

std::optional<std::chrono::milliseconds> process_group_member::watch() {
  const std::chrono::milliseconds timeout(order_.timeout_ms);
  std::unique_lock lock(mutex_);
  if (given_up_)
    return {};
  if (waits_in_ == nullptr)
    return timeout;
  const auto waited = std::chrono::steady_clock::now() - waits_since_;
  if (waited < timeout)
    return std::chrono::ceil<std::chrono::milliseconds>(timeout - waited);
  const auto why =
      c10::str("rank ", rank(), " timed out after ", format_duration(timeout), " in ", waits_in_);
  lock.unlock();
  timed_out_ = true;
  give_up(why);
  return {};
}

} // namespace troupe
