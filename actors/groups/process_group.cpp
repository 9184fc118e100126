#include "troupe/group.hpp"

#include "actors/groups/pending_call.hpp"
#include "actors/groups/process_group_state.hpp"
#include "base/errors.hpp"
#include "base/home.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

#include <set>

namespace troupe {
namespace {

backend backend_for(const std::string& name, const detail::worker_list& workers,
                    const std::vector<seat>& seats) {
  const bool cuda = std::ranges::all_of(workers, [](auto& each) { return each->terms.kind.cuda; });
  const auto wanted = canonical_name(name);
  if (wanted.empty())
    return default_backend(seats, cuda);
  const auto kind = backend_named(wanted);
  if (!kind)
    throw input_error(fmt::format(
        "a process group's backend is nccl, tcp (also called gloo) or shared-memory, not {}",
        in_quotes(name)));
  if (kind == backend::nccl && !cuda)
    throw input_error("nccl needs a GPU in every worker; set group_options.gpus");
  if (kind == backend::shared_memory && default_backend(seats, false) != kind)
    throw input_error("shared-memory needs all workers on one node; use tcp");
  return *kind;
}

void require_free(const detail::worker_list& workers) {
  std::set<worker_id> seen;
  for (const auto& each : workers) {
    if (each->cluster != workers.front()->cluster)
      throw input_error("the workers of a process group must be of one cluster");
    if (!seen.insert(each->terms.worker).second)
      throw input_error(fmt::format("worker {} is in the list twice", each->terms.worker));
    if (each->world)
      throw std::logic_error(fmt::format(
          "worker {} is in a process group already; shut that down first", each->terms.worker));
  }
}

std::vector<detail::pending_call::part> form_orders(const detail::process_group_state& world,
                                                    const std::vector<seat>& seats,
                                                    std::chrono::milliseconds timeout) {
  const auto& members = world.members;
  // Other drivers name their worlds at the same supervisor.
  const auto name = "process group " + random_secret().substr(0, 16);
  const auto host_threads = detail::threads_by_address(members);
  std::vector<detail::pending_call::part> orders;
  for (const auto& place : seats) {
    const auto& worker = detail::at_rank(members, place.rank);
    const world_order order{
        .world = world.number,
        .name = name,
        .ranks = detail::ranks_of(place),
        .kind = world.kind,
        .host_threads = host_threads.at(worker->terms.address),
        .master_address = members.front()->terms.address,
        .timeout_ms =
            std::min<std::chrono::milliseconds>(timeout, std::chrono::years(100)).count()};
    orders.push_back({worker, place.rank, packed(order)});
  }
  return orders;
}

void leave_world(detail::process_group_state& world, const std::string& why) {
  world.end(why);
  for (const auto& each : world.members)
    each->tell(signal_kind::leave, 0, packed(world.number));
}

} // namespace

process_group::process_group(const std::vector<worker_handle>& workers,
                             const process_group_options& options) {
  if (workers.empty())
    throw input_error("a process group needs one worker or more");
  if (options.timeout.count() <= 0)
    throw input_error("a process group's timeout must be more than 0");
  const auto deadline = detail::deadline_after(options.timeout);
  detail::worker_list listed;
  listed.reserve(workers.size());
  for (const auto& each : workers)
    listed.push_back(each.worker_);

  detail::group_lock lock;
  require_free(listed);
  for (const auto& each : listed)
    if (each->lost)
      throw loss_of(*each, each->ranks.rank, ", so no process group was made");
  detail::worker_list members;
  std::vector<seat> seats;
  std::map<worker_id, worker_ranks> ranks;
  for (const auto& [worker, place] : seated(listed, options.in_list_order)) {
    members.push_back(worker);
    seats.push_back(place);
    ranks[place.worker] = detail::ranks_of(place);
  }
  static uint64_t groups_so_far = 0;
  world_ = std::make_shared<detail::process_group_state>(detail::process_group_state{
      ++groups_so_far, members, backend_for(options.backend, members, seats)});
  const auto forming = detail::pending_call::start(signal_kind::form, "forming the process group",
                                                   form_orders(*world_, seats, options.timeout));
  for (const auto& each : listed) {
    each->world = world_;
    world_->ranks_by_list.push_back(ranks.at(each->terms.worker));
  }
  try {
    if (!forming->await(lock, deadline))
      throw std::runtime_error(fmt::format("the process group timed out after {} in forming; a "
                                           "worker may be busy with an earlier call",
                                           format_duration(options.timeout)));
  } catch (const std::exception& error) {
    leave_world(*world_, error.what());
    throw;
  }
}

process_group::~process_group() {
  shutdown();
}

void process_group::shutdown() {
  const detail::group_lock lock;
  world_->shut_down = true;
  leave_world(*world_, "it was shut down");
}

std::vector<worker_ranks> process_group::ranks() const {
  return world_->ranks_by_list;
}

std::string process_group::backend() const {
  return name_of(world_->kind);
}

std::optional<std::string> process_group::ended() const {
  const detail::group_lock lock;
  return world_->ended;
}

std::shared_ptr<detail::pending_call> process_group::submit(const remote_call& call,
                                                            std::optional<int> rank) const {
  const detail::group_lock lock;
  if (world_->shut_down)
    throw std::logic_error("the process group has ended: it was shut down; make a new one");
  return detail::pending_call::start(call, world_->members, rank, world_.get());
}

} // namespace troupe
