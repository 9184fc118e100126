// The worlds that this process is in, by their names.
#include "actors/calls/named_worlds.hpp"

#include "actors/protocol/coordinator_client.hpp"
#include "actors/protocol/worker_identity.hpp"
#include "base/host_probe.hpp"
#include "base/installation.hpp"
#include "base/text.hpp"
#include "net/comm/cuda_loader.hpp"
#include "net/supervisor_record.hpp"
#include "troupe/functions.hpp"

#include <unistd.h>

namespace troupe {
namespace {

using member_ptr = std::shared_ptr<detail::world_member>;

struct world_table {
  std::mutex mutex;
  std::map<std::string, member_ptr> by_name;
};

world_table& own_worlds() {
  // Never destroyed, since a thread may join or look while the process exits.
  static auto* const table = new world_table;
  return *table;
}

/// A member that just vanished would break its worlds, and with them what others are finishing.
void leave_all_worlds() {
  static const auto owner = ::getpid();
  if (owner != ::getpid())
    return; // A child that was forked has none of the threads.
  std::unique_lock lock(own_worlds().mutex);
  const auto all = std::exchange(own_worlds().by_name, {});
  lock.unlock();
  for (const auto& [name, member] : all)
    member->leave();
  for (const auto& [name, member] : all)
    member->await_teardown(std::chrono::seconds(1));
}

endpoint supervisor_for_worlds() {
  if (const char* variable = std::getenv("TROUPE_SUPERVISOR"); variable && *variable != '\0')
    return parse_endpoint(variable);
  const auto live = live_supervisors(troupe_home());
  if (live.size() != 1)
    throw input_error(std::string("the members of a world meet at a supervisor, and ") +
                      (live.empty() ? "none is running; start `troupe supervisor`, or name one"
                                    : "several are running; name one") +
                      " in TROUPE_SUPERVISOR or world_options.supervisor");
  return live.front().address;
}

} // namespace

detail::member_options own_member_options(const world_options& given) {
  const auto worker = std::getenv(worker_variable) != nullptr ? own_identity() : worker_identity();
  const auto& named = given.supervisor.empty() ? worker.supervisor : given.supervisor;
  detail::member_options options{
      .backend = given.backend,
      .coordinator =
          &coordinator_at(named.empty() ? supervisor_for_worlds() : parse_endpoint(named)),
      .address = worker.address,
      .timeout = given.timeout};
  if (given.device)
    options.device = *given.device;
  else if (worker.group != 0)
    options.device = this_worker::device();
  if (options.device.type() == gpu_type()) {
    load_cuda(cuda_module_file());
    options.device.set_index(std::max<at::DeviceIndex>(options.device.index(), 0));
  } else if (canonical_name(given.backend) == name_of(backend::nccl)) {
    throw input_error("nccl needs a GPU in every member; set world_options.device");
  }
  return options;
}

world join_world(const std::string& name, int rank, int size, const world_options& options) {
  auto own = own_member_options(options);
  own.world = name;
  own.rank = rank;
  own.size = size;
  own.spare_cores = size <= probe_cpus();

  auto& table = own_worlds();
  static std::once_flag once;
  std::call_once(once, [] {
    leave_all_worlds(); // It notes whose they are.
    std::atexit(leave_all_worlds);
  });
  const std::lock_guard lock(table.mutex);
  std::erase_if(table.by_name, [](const auto& entry) { return entry.second->has_left(); });
  if (const auto found = table.by_name.find(name);
      found != table.by_name.end() && !found->second->ended())
    throw input_error("this process is in a world called " + in_quotes(name) +
                      " already; leave that first");
  auto member = detail::world_member::join(std::move(own));
  table.by_name[name] = member;
  return world(std::move(member));
}

world find_world(const std::string& name) {
  auto& table = own_worlds();
  const std::lock_guard lock(table.mutex);
  std::vector<std::string> known;
  for (const auto& [each, member] : table.by_name) {
    if (member->has_left())
      continue;
    if (each == name)
      return world(member);
    known.push_back(each);
  }
  throw input_error("this process is in no world called " + in_quotes(name) +
                    did_you_mean(name, known));
}

} // namespace troupe
