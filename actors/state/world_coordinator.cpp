#include "actors/state/world_coordinator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace troupe {

void world_coordinator::on(uint64_t client, const to_coordinator& message) {
  if (const auto* request = std::get_if<world_join>(&message))
    return seat_member(client, *request);
  const auto ticket = std::visit([](const auto& each) { return each.ticket; }, message);
  const auto found = places_.find({client, ticket});
  if (found == places_.end())
    return;
  const auto [held, rank] = found->second;
  auto& world = *held;
  if (const auto* broken = std::get_if<world_fence>(&message)) {
    if (!world.complete)
      return withdraw(world, rank, broken->why);
    fence(world, *broken);
  } else if (const auto* key = std::get_if<world_key>(&message)) {
    tell_all(world, *key);
  } else if (const auto* leave = std::get_if<world_leave>(&message)) {
    begin_leaving(world, rank, *leave);
  } else if (const auto* release = std::get_if<world_release>(&message)) {
    if (const auto leaver = world.seats.find(release->rank);
        leaver != world.seats.end() && leaver->second.needed_by)
      leaver->second.needed_by->erase(rank);
  } else {
    world.fence.pass(rank);
  }
  dismiss_those_who_may_go(world);
}

void world_coordinator::lose(uint64_t client, const std::string& how) {
  for (auto next = places_.lower_bound({client, 0});
       next != places_.end() && next->first.first == client;
       next = places_.lower_bound({client, 0})) {
    const auto [held, rank] = next->second;
    const auto why = fmt::format("rank {} ({}) {}", rank, held->seats.at(rank).request.who, how);
    if (!held->complete) {
      withdraw(*held, rank, why);
      continue;
    }
    // One that is only frozen reads this when it wakes.
    fence(*held, {.why = why, .suspect = rank});
    dismiss(*held, rank);
    dismiss_those_who_may_go(*held);
  }
}

void world_coordinator::seat_member(uint64_t client, const world_join& request) {
  auto& world = names_[request.world];
  if (!world)
    world = std::make_shared<meeting>(meeting{.name = request.world});
  const auto refusal = objection(*world, request);
  tell({client, request}, world_seated{.refusal = refusal});
  if (!refusal.empty())
    return;
  world->seats[request.rank] = {client, request};
  places_[{client, request.ticket}] = {world, request.rank};
  if (std::ssize(world->seats) == request.size)
    open(*world);
}

std::string world_coordinator::objection(const meeting& world, const world_join& request) {
  if (world.complete)
    return "a world of that name exists already; its members must leave it first";
  for (const auto& [rank, each] : world.seats) {
    const auto& other = each.request;
    const auto clash = [&, rank = rank](const std::string& what) {
      return fmt::format("rank {} ({}) {}", rank, other.who, what);
    };
    if (other.size != request.size)
      return clash(fmt::format("has given its size as {}, not {}", other.size, request.size));
    if (rank == request.rank)
      return clash("is taken");
    if (other.backend != request.backend)
      return clash("has asked for " +
                   (other.backend.empty() ? "no back end by name" : other.backend) +
                   ", and all must ask for the same");
    if (request.backend == name_of(backend::shared_memory) && other.machine != request.machine)
      return clash("cannot share memory with this process; use tcp");
  }
  return {};
}

void world_coordinator::open(meeting& world) {
  world.complete = true;
  const auto& first = world.seats.begin()->second.request;
  world_complete news{.links = links_};
  bool gpus = true;
  bool one_machine = true;
  for (const auto& each : world.seats | std::views::values) {
    gpus = gpus && each.request.has_gpu;
    one_machine = one_machine && each.request.machine == first.machine;
    news.processes.push_back(each.request.process);
  }
  news.kind = backend_named(first.backend)
                  .value_or(gpus          ? backend::nccl
                            : one_machine ? backend::shared_memory
                                          : backend::tcp);
  tell_all(world, news);
}

/// Before all have come, one that goes leaves the others waiting as they were.
void world_coordinator::withdraw(meeting& world, int rank, const std::string& why) {
  const auto& leaver = world.seats.at(rank);
  std::vector<int> absent;
  for (int each = 0; each < leaver.request.size; ++each)
    if (!world.seats.contains(each))
      absent.push_back(each);
  tell(leaver, world_fence{.why = fmt::format("{}; {} {} had not joined", why,
                                              absent.size() == 1 ? "rank" : "ranks",
                                              fmt::join(absent, ", ")),
                           .suspect = absent.at(0)});
  dismiss(world, rank);
  if (world.seats.empty())
    free_name(world);
}

void world_coordinator::fence(meeting& world, const world_fence& order) {
  const auto ranks = world.seats | std::views::keys;
  if (!world.fence.raise({ranks.begin(), ranks.end()}))
    return;
  free_name(world);
  tell_all(world, order);
}

void world_coordinator::begin_leaving(meeting& world, int rank, const world_leave& message) {
  free_name(world);
  auto& needed_by = world.seats.at(rank).needed_by.emplace();
  for (const auto& [other, each] : world.seats) {
    if (other == rank)
      continue;
    needed_by.insert(other);
    tell(each, world_departure{.rank = rank, .done = message.done.at(other)});
  }
}

void world_coordinator::free_name(const meeting& world) {
  if (const auto found = names_.find(world.name);
      found != names_.end() && found->second.get() == &world)
    names_.erase(found);
}

void world_coordinator::dismiss(meeting& world, int rank) {
  const auto leaver = std::move(world.seats.extract(rank).mapped());
  tell(leaver, world_abort{});
  places_.erase({leaver.client, leaver.request.ticket});
  world.fence.pass(rank);
  for (auto& each : world.seats | std::views::values)
    if (each.needed_by)
      each.needed_by->erase(rank);
}

void world_coordinator::dismiss_those_who_may_go(meeting& world) {
  const auto may_go = [&](const auto& entry) {
    const auto& needed_by = entry.second.needed_by;
    return world.fence.raised() ? world.fence.lets_abort() : needed_by && needed_by->empty();
  };
  for (auto next = std::ranges::find_if(world.seats, may_go); next != world.seats.end();
       next = std::ranges::find_if(world.seats, may_go))
    dismiss(world, next->first);
}

} // namespace troupe
