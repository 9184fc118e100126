// Placing the workers of a group, all or none.
#include "actors/state/pool.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace troupe {

/// How many more workers fit on a node, up to `most`.
int pool::room_on(const node& host, const demand& needs, int most) {
  if (!fit(host, needs.group, needs))
    return 0;
  milli room = needs.one_per_node ? 1 : most;
  if (needs.cpus > 0)
    room = std::min(room, (host.offer.cpus - host.used_cpus) / needs.cpus);
  for (const auto& [name, amount] : needs.resources)
    room = std::min(room,
                    (amount_in(host.offer.resources, name) - amount_in(host.used_resources, name)) /
                        amount);
  if (needs.gpus > 0) {
    milli shares = 0;
    for (const int gpu : host.offer.gpus)
      shares += free_share(host, gpu, needs.group) / std::min(needs.gpus, whole);
    room = std::min(room, shares / std::max<milli>(needs.gpus / whole, 1));
  }
  return static_cast<int>(room);
}

/// The best node has some of the group's workers already, or else takes the most of the rest.
std::set<std::string> pool::all_but_best_to_pack(const demand& needs, int count) const {
  const auto best = std::ranges::max_element(nodes_, {}, [&](const auto& each) {
    const int room = room_on(each.second, needs, count);
    return std::pair(room > 0 && amount_in(each.second.job_workers, needs.group) > 0, room);
  });
  std::set<std::string> others;
  for (const auto& [name, host] : nodes_)
    if (name != best->first)
      others.insert(name);
  return others;
}

std::vector<lease> pool::lend_all(const demand& needs, int count, const layout& how) {
  int room = 0;
  for (const auto& [name, host] : nodes_)
    room += room_on(host, needs, count);
  if (room < count)
    return {};

  std::vector<worker_id> lent;
  for (auto next = needs; std::ssize(lent) < count;) {
    if (how.packed)
      next.avoided_nodes = all_but_best_to_pack(needs, count - static_cast<int>(lent.size()));
    lent.push_back(lend(needs.group, next).value().terms.worker);
  }
  std::vector<lease> all;
  for (const auto id : lent) {
    if (needs.cuda)
      show_gpus(id, how.own_gpus_only);
    all.push_back(find(id)->terms);
  }
  return all;
}

void pool::show_gpus(worker_id id, bool own_only) {
  auto& host = nodes_.at(homes_.at(id));
  auto& locals = host.workers;
  auto& shown = locals.at(id);
  std::set<int> visible;
  for (const auto& [other, each] : locals)
    if (own_only || host.offer.mig ? other == id : each.job == shown.job)
      visible.insert(each.terms.gpus.begin(), each.terms.gpus.end());
  std::erase_if(visible, [&](int gpu) { return !may_use(host, gpu, shown.job); });
  shown.terms.kind.visible_gpus.assign(visible.begin(), visible.end());
  shown.terms.device =
      static_cast<int>(std::distance(visible.begin(), visible.find(shown.terms.gpus.front())));
}

std::string pool::shortage(const demand& needs, int count) const {
  if (!has_open_node())
    return shortage(needs);
  demand lacking{.cpus = needs.cpus * count, .gpus = needs.gpus * count};
  for (const auto& [name, amount] : needs.resources)
    lacking.resources[name] = amount * count;
  int room = 0;
  for (const auto& each : status()) {
    const auto& host = nodes_.at(each.name);
    if (!host.open)
      continue;
    room += room_on(host, needs, count);
    lacking.cpus -= each.free_cpus;
    lacking.gpus -= each.free_gpus;
    for (auto& [name, amount] : lacking.resources)
      amount -= amount_in(each.free_resources, name);
  }
  if (needs.one_per_node)
    return fmt::format("it needs {} more{}, and the cluster has {}", count,
                       needs.gpus > 0 ? " with " + format_amounts(0, needs.gpus, {}) + " free" : "",
                       room);
  const bool lacks =
      lacking.cpus > 0 || lacking.gpus > 0 ||
      std::ranges::any_of(lacking.resources, [](auto& each) { return each.second > 0; });
  return fmt::format("there is room for {} of {} workers with {} each: {}", room, count,
                     format_amounts(needs.cpus, needs.gpus, needs.resources),
                     lacks ? "the cluster lacks " +
                                 format_amounts(lacking.cpus, lacking.gpus, lacking.resources)
                           : "what is free is split over nodes or GPUs");
}

} // namespace troupe
