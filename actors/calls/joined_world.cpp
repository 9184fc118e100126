#include "actors/calls/joined_world.hpp"

#include "config/text.hpp"
#include "model/runtime.hpp"
#include "net/host_probe.hpp"
#include "net/tcp.hpp"

#include <c10/util/ScopeExit.h>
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

remote_keys::channel keys_through(const std::shared_ptr<frame_link>& driver, uint64_t world) {
  return {.put =
              [=](const std::string& key, const std::string& value) {
                send_signal(*driver, signal_kind::key_put, world, packed(std::tie(key, value)));
              },
          .ask =
              [=](const std::string& key) {
                send_signal(*driver, signal_kind::key_wanted, world, share(key));
              }};
}

} // namespace

joined_world::joined_world(const world_order& order, const std::string& address,
                           std::shared_ptr<frame_link> driver)
    : order_(order), address_(address), driver_(std::move(driver)),
      keys_(
          std::make_shared<remote_keys>(keys_through(driver_, order.world), aborted_.get_token())),
      world_(make_communicator({.kind = order.kind,
                                .rank = order.ranks.rank,
                                .size = order.ranks.world_size,
                                .address = address,
                                .device = order.device,
                                .spare_cores = order.host_threads <= probe_cpus()})),
      operations_(std::in_place, *world_,
                  device_at(order.kind == backend::nccl ? order.device : -1)) {}

void joined_world::connect() {
  attempt("forming", [&] {
    // troupe has no use for this port. It is for code that opens a store of its own.
    if (rank() == 0)
      keys_->put("master-port",
                 std::to_string(local_endpoint(tcp_listen({address_, 0}).get()).port));
    world_->connect(keys_);
    for (const auto& [name, value] : world_variables(order_, keys_->get("master-port")))
      ::setenv(name, value.c_str(), 1);
  });
}

void joined_world::clear_variables() {
  for (const auto& [name, value] : world_variables({}, ""))
    ::unsetenv(name);
}

void joined_world::close() {
  world_->close();
  operations_.reset();
}

void joined_world::attempt(const char* name, const std::function<void()>& operation) {
  std::unique_lock lock(mutex_);
  if (ended_.empty()) {
    waits_in_ = name;
    waits_since_ = std::chrono::steady_clock::now();
    lock.unlock();
    try {
      const auto stop_watch = c10::make_scope_exit([this] {
        const std::scoped_lock guard(mutex_);
        waits_in_ = nullptr;
      });
      return operation();
    } catch (const interrupted& error) {
      give_up(error.what());
    } catch (const communication_error& error) {
      give_up(c10::str("rank ", rank(), " lost contact: ", error.what()));
    }
    lock.lock();
  }
  throw communication_error("its process group has ended: " + ended_);
}

void joined_world::all_reduce(const at::Tensor& tensor, reduce_op how) {
  attempt("all_reduce", [&] { operations_->all_reduce(tensor, how); });
}

void joined_world::broadcast(const at::Tensor& tensor, int root) {
  if (root < 0 || root >= size())
    throw std::invalid_argument(
        c10::str("broadcast's root must be a rank, and ", root, " is none"));
  attempt("broadcast", [&] { operations_->broadcast(tensor, root); });
}

std::vector<at::Tensor> joined_world::all_gather(const at::Tensor& tensor) {
  std::vector<at::Tensor> parts;
  attempt("all_gather", [&] { parts = operations_->all_gather(tensor); });
  return parts;
}

void joined_world::barrier() {
  attempt("barrier", [&] { operations_->barrier(); });
}

void joined_world::give_up(const std::string& why) {
  const std::scoped_lock lock(mutex_);
  if (!ended_.empty())
    return;
  ended_ = why;
  send_signal(*driver_, signal_kind::broken, number(), share(why));
}

void joined_world::fence(const std::string& why) {
  const std::scoped_lock lock(mutex_);
  ended_ = why;
  world_->fence();
}

void joined_world::abort() {
  world_->abort();
  aborted_.request_stop();
}

std::optional<std::chrono::milliseconds> joined_world::watch() {
  const std::chrono::milliseconds timeout(order_.timeout_ms);
  std::unique_lock lock(mutex_);
  if (!ended_.empty())
    return {};
  if (waits_in_ == nullptr)
    return timeout;
  const auto waited = std::chrono::steady_clock::now() - waits_since_;
  if (waited < timeout)
    return std::chrono::ceil<std::chrono::milliseconds>(timeout - waited);
  const auto why =
      c10::str("rank ", rank(), " timed out after ", spell(timeout), " in ", waits_in_);
  lock.unlock();
  timed_out_ = true;
  give_up(why);
  return {};
}

} // namespace troupe
