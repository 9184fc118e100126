#include "net/world/board.hpp"

#include "net/backend.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace troupe {

void board::on(const address& from, board_signal kind, const field_list& fields) {
  if (kind == board_signal::join)
    return seat_member(from, seat_request::from(fields));
  const auto found = places_.find(from);
  if (found == places_.end())
    return;
  const auto [held, rank] = found->second;
  auto& world = *held;
  if (!world.complete)
    return withdraw(world, rank, fields.at(0));
  if (kind == board_signal::key_put) {
    tell_all(world, kind, fields);
  } else if (kind == board_signal::broken) {
    fence(world, fields.at(0), fields.at(1));
  } else if (kind == board_signal::fenced) {
    world.seats.at(rank).fenced = true;
  } else if (kind == board_signal::leave) {
    begin_leaving(world, rank, fields);
  } else if (const auto leaver = world.seats.find(std::stoi(fields.at(0)));
             leaver != world.seats.end() && leaver->second.holding_on) {
    leaver->second.holding_on->erase(rank);
  }
  dismiss_those_who_may_go(world);
}

void board::lose(uint64_t link, const std::string& how) {
  for (auto next = places_.lower_bound({link, 0});
       next != places_.end() && next->first.link == link; next = places_.lower_bound({link, 0})) {
    const auto [held, rank] = next->second;
    const auto why = fmt::format("rank {} ({}) {}", rank, held->seats.at(rank).request.who, how);
    if (!held->complete) {
      withdraw(*held, rank, why);
      continue;
    }
    // One that is only frozen reads this when it wakes.
    fence(*held, why, std::to_string(rank));
    dismiss(*held, rank);
    dismiss_those_who_may_go(*held);
  }
}

void board::seat_member(const address& from, const seat_request& request) {
  if (request.rank < 0 || request.rank >= request.size || request.size > max_world_size ||
      places_.contains(from))
    throw std::invalid_argument("no member asks for such a seat");
  auto& world = names_[request.world];
  if (!world)
    world = std::make_shared<meeting>(meeting{.name = request.world});
  if (const auto why = objection(*world, request); !why.empty())
    return tell_(from, board_signal::refused, {why});
  world->seats[request.rank] = {from, request};
  places_[from] = {world, request.rank};
  tell_(from, board_signal::seated, {});
  if (std::ssize(world->seats) == request.size)
    open(*world);
}

std::string board::objection(const meeting& world, const seat_request& request) {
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
      return clash("cannot share memory with this process; use gloo");
  }
  return {};
}

void board::open(meeting& world) {
  world.complete = true;
  const auto& first = world.seats.begin()->second.request;
  field_list fields{first.backend};
  bool gpus = true;
  bool one_machine = true;
  for (const auto& each : world.seats | std::views::values) {
    gpus = gpus && each.request.has_gpu;
    one_machine = one_machine && each.request.machine == first.machine;
    fields.push_back(each.request.process);
  }
  if (first.backend.empty())
    fields[0] = name_of(gpus          ? backend::nccl
                        : one_machine ? backend::shared_memory
                                      : backend::gloo);
  tell_all(world, board_signal::complete, fields);
}

/// Before all have come, one that goes leaves the others waiting as they were.
void board::withdraw(meeting& world, int rank, const std::string& why) {
  const auto& leaver = world.seats.at(rank);
  std::vector<int> absent;
  for (int each = 0; each < leaver.request.size; ++each)
    if (!world.seats.contains(each))
      absent.push_back(each);
  tell_(leaver.at, board_signal::fence,
        {fmt::format("{}; {} {} had not joined", why, absent.size() == 1 ? "rank" : "ranks",
                     fmt::join(absent, ", ")),
         std::to_string(absent.at(0))});
  dismiss(world, rank);
  if (world.seats.empty())
    free_name(world);
}

void board::fence(meeting& world, const std::string& why, const std::string& suspect) {
  if (std::exchange(world.broken, true))
    return;
  free_name(world);
  tell_all(world, board_signal::fence, {why, suspect});
}

void board::begin_leaving(meeting& world, int rank, const field_list& last_words) {
  free_name(world);
  auto& holding_on = world.seats.at(rank).holding_on.emplace();
  for (const auto& [other, each] : world.seats) {
    if (other == rank)
      continue;
    holding_on.insert(other);
    tell_(each.at, board_signal::departed, {std::to_string(rank), last_words.at(other)});
  }
}

void board::free_name(const meeting& world) {
  if (const auto found = names_.find(world.name);
      found != names_.end() && found->second.get() == &world)
    names_.erase(found);
}

void board::tell_all(const meeting& world, board_signal kind, const field_list& fields) const {
  for (const auto& each : world.seats | std::views::values)
    tell_(each.at, kind, fields);
}

void board::dismiss(meeting& world, int rank) {
  const auto at = world.seats.at(rank).at;
  tell_(at, board_signal::abort, {});
  world.seats.erase(rank);
  places_.erase(at);
  for (auto& each : world.seats | std::views::values)
    if (each.holding_on)
      each.holding_on->erase(rank);
}

void board::dismiss_those_who_may_go(meeting& world) {
  const bool all_fenced =
      world.broken && std::ranges::all_of(world.seats | std::views::values, &seat::fenced);
  const auto may_go = [&](const auto& entry) {
    const auto& holding_on = entry.second.holding_on;
    return world.broken ? all_fenced : holding_on && holding_on->empty();
  };
  for (auto next = std::ranges::find_if(world.seats, may_go); next != world.seats.end();
       next = std::ranges::find_if(world.seats, may_go))
    dismiss(world, next->first);
}

} // namespace troupe
