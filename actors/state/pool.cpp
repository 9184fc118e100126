#include "actors/state/pool.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <tuple>

namespace troupe {

std::string format_amounts(milli cpus, milli gpus, const std::map<std::string, milli>& resources) {
  std::vector<std::pair<std::string, milli>> all{{"CPU", cpus}, {"GPU", gpus}};
  all.insert(all.end(), resources.begin(), resources.end());
  std::erase_if(all, [](const auto& each) { return each.second <= 0; });
  std::string words;
  for (size_t at = 0; at < all.size(); ++at)
    words += fmt::format("{}{:g} {}",
                         at == 0                ? ""
                         : at + 1 == all.size() ? " and "
                                                : ", ",
                         static_cast<double>(all[at].second) / 1000, printable(all[at].first));
  return all.empty() ? "nothing" : words;
}

void pool::add_node(const node_offer& offer) {
  auto& host = nodes_[offer.name];
  host.offer = offer;
  host.open = true;
}

void pool::set_open(const std::string& node, bool open) {
  nodes_.at(node).open = open;
}

void pool::set_free_memory(const std::string& node, int64_t bytes) {
  nodes_.at(node).free_memory = bytes;
}

void pool::add_free_memory(const std::string& node, int64_t bytes) {
  if (auto& free = nodes_.at(node).free_memory; free >= 0)
    free = std::max<int64_t>(free + bytes, 0);
}

int pool::busy_workers(const node& host) {
  return static_cast<int>(host.workers.size()) - amount_in(host.job_workers, 0);
}

void pool::remove_node(const std::string& node) {
  invariant(nodes_.at(node).workers.empty(), "a node is removed after its workers");
  nodes_.erase(node);
}

demand pool::demand_of(const job_settings& job) const {
  const bool declined = job.gpus == 0;
  const bool any = offered_gpus() > 0;
  if (job.device == device_kind::cuda && (declined || !any))
    throw input_error(fmt::format("job.device is cuda, but {}; set job.device to auto or cpu",
                                  declined ? "job.gpus is 0" : "no node has a usable GPU"));
  const bool cuda = job.device != device_kind::cpu && !declined && (any || job.gpus);
  return {.program = job.program,
          .cuda = cuda,
          .cpus = job.cpus,
          .gpus = job.gpus.value_or(cuda ? whole : 0)};
}

int pool::automatic_size(const demand& needs) const {
  if (!has_open_node())
    throw input_error("job.workers is auto, but no node has joined; start an agent first");
  const auto size =
      needs.gpus > 0
          ? working_gpus() * whole / std::max(needs.gpus, whole)
          : std::ranges::count_if(nodes_, [](const auto& each) { return each.second.open; });
  return static_cast<int>(std::clamp<int64_t>(size, 1, max_workers));
}

std::optional<lease> pool::fit(const node& host, job_id job, const demand& needs) {
  if (!host.open || needs.avoided_nodes.contains(host.offer.name) ||
      (needs.one_per_node && host.job_workers.contains(job)) ||
      (needs.cpus > 0 && host.used_cpus + needs.cpus > host.offer.cpus))
    return {};
  // The measure is rough, so a node on which no worker can be harmed is always worth a try.
  if (host.free_memory >= 0 && needs.memory > host.free_memory && busy_workers(host) > 0)
    return {};
  for (const auto& [name, amount] : needs.resources)
    if (amount_in(host.used_resources, name) + amount > amount_in(host.offer.resources, name))
      return {};
  lease terms{.kind = {.program = needs.program, .cuda = needs.cuda, .group = needs.group},
              .node = host.offer.name,
              .address = host.offer.address,
              .gpu_share = std::min(needs.gpus, whole),
              .cpus = needs.cpus,
              .node_cpus = host.offer.cpus,
              .resources = needs.resources};
  if (needs.gpus > 0 && !choose_gpus(host, job, needs, terms))
    return {};
  return terms;
}

/// An idle worker that could serve in place of a new one with these terms.
const pool::worker* pool::warm_worker(const node& host, const lease& terms) {
  if (amount_in(host.job_workers, 0) == 0)
    return nullptr;
  auto wanted = terms.kind;
  for (const auto& [id, each] : host.workers) {
    wanted.visible_gpus = each.terms.kind.visible_gpus; // It does not matter what else it sees.
    if (each.job == 0 && !each.retiring && each.terms.kind == wanted &&
        (!wanted.cuda || each.terms.gpus == terms.gpus))
      return &each;
  }
  return nullptr;
}

lease pool::idle_terms(const lease& lent) {
  return {.worker = lent.worker,
          .kind = lent.kind,
          .node = lent.node,
          .address = lent.address,
          .gpus = lent.kind.cuda ? lent.gpus : std::vector<int>(),
          .device = lent.device};
}

std::optional<pool::grant> pool::lend(job_id job, const demand& needs) {
  std::optional<grant> best;
  std::tuple<int, int, double, bool> best_cost;
  for (const auto& [name, host] : nodes_) {
    // What it costs at least. That rules most nodes of a large cluster out, and takes no `fit`.
    std::tuple cost(0, amount_in(host.job_workers, job),
                    busy_workers(host) / static_cast<double>(std::max<milli>(host.offer.cpus, 1)),
                    amount_in(host.job_workers, 0) == 0);
    auto terms = best && cost >= best_cost ? std::nullopt : fit(host, job, needs);
    if (!terms)
      continue;
    const auto* warm = warm_worker(host, *terms);
    if (!terms->gpus.empty() && terms->gpu_share == 0)
      std::get<0>(cost) = amount_in(host.gpu_workers, terms->gpus.front());
    std::get<bool>(cost) = warm == nullptr;
    if (best && cost >= best_cost)
      continue;
    terms->worker = next_worker_;
    if (warm != nullptr) {
      terms->worker = warm->terms.worker;
      terms->kind = warm->terms.kind;
      terms->device = warm->terms.device;
    }
    best = grant{*terms, warm == nullptr};
    best_cost = cost;
  }
  if (best) {
    remove(best->terms.worker);
    insert({best->terms, job});
    add_free_memory(best->terms.node, -needs.memory);
  }
  return best;
}

std::vector<std::string> pool::nodes_with_room(job_id job, const demand& needs) const {
  std::vector<std::string> names;
  for (const auto& [name, host] : nodes_)
    if (fit(host, job, needs))
      names.push_back(name);
  return names;
}

std::string pool::shortage(const demand& needs) const {
  if (!has_open_node())
    return "the cluster has no node; start one with `troupe agent`";
  auto without_memory = needs;
  without_memory.memory = 0;
  if (needs.memory > 0 && !nodes_with_room(-1, without_memory).empty())
    return fmt::format("no node has the {} MB of memory free that another worker needs",
                       needs.memory / 1'000'000);
  return fmt::format("no node has {} free for another worker",
                     format_amounts(needs.cpus, needs.gpus, needs.resources));
}

int pool::misplaced_workers(job_id job, demand needs) const {
  needs.workers_per_gpu = 1;
  auto trial = *this;
  for (int moves = 0;; ++moves) {
    // One that shares its GPU, or else one of the fullest node.
    const auto crowding = [&](worker_id id) {
      const auto& terms = trial.find(id)->terms;
      const auto& host = trial.nodes_.at(terms.node);
      return std::pair(!terms.gpus.empty() && terms.gpu_share == 0 &&
                           amount_in(host.gpu_workers, terms.gpus.front()) > 1,
                       amount_in(host.job_workers, job));
    };
    const auto workers = trial.workers_of(job);
    if (workers.empty())
      return moves;
    const auto worst = std::ranges::max(workers, {}, crowding);
    const auto [shares, neighbours] = crowding(worst);
    const auto better = trial.lend(job, needs);
    if (!better || (!shares && crowding(better->terms.worker).second >= neighbours) ||
        (!shares && better->terms.node == trial.find(worst)->terms.node))
      return moves;
    trial.remove(worst);
  }
}

std::optional<lease> pool::add_idle(const lease& like) {
  const auto host = nodes_.find(like.node);
  if (host == nodes_.end() || !host->second.open)
    return {};
  auto terms = idle_terms(like);
  terms.worker = next_worker_;
  if (!std::ranges::all_of(terms.gpus, [&](int gpu) { return may_use(host->second, gpu, 0); }))
    return {};
  if (terms.kind.cuda)
    show_usable_gpus(host->second, 0, terms);
  insert({terms});
  return terms;
}

void pool::restore(job_id job, const lease& terms) {
  const auto [host, added] = nodes_.try_emplace(terms.node);
  if (added)
    host->second.offer = {.name = terms.node, .address = terms.address};
  remove(terms.worker);
  insert({terms, job});
}

void pool::give_back(worker_id id) {
  const auto lent = *find(id);
  remove(id);
  insert({.terms = idle_terms(lent.terms), .retiring = lent.retiring});
}

void pool::retire(worker_id id) {
  nodes_.at(homes_.at(id)).workers.at(id).retiring = true;
}

void pool::remove(worker_id id) {
  const auto home = homes_.find(id);
  if (home == homes_.end())
    return;
  auto& host = nodes_.at(home->second);
  account(host, host.workers.at(id), -1);
  host.workers.erase(id);
  homes_.erase(home);
}

void pool::insert(const worker& added) {
  const auto id = added.terms.worker;
  auto& host = nodes_.at(added.terms.node);
  host.workers.emplace(id, added);
  homes_.emplace(id, added.terms.node);
  account(host, added, 1);
  next_worker_ = std::max(next_worker_, id + 1);
}

void pool::account(node& host, const worker& lent, int sign) {
  host.used_cpus += sign * lent.terms.cpus;
  for (const int gpu : lent.terms.gpus) {
    if (lent.job == 0)
      break;
    host.used_gpus[gpu] += sign * lent.terms.gpu_share;
    host.gpu_workers[gpu] += sign;
    host.gpu_sharers[gpu] += lent.terms.gpu_share == 0 ? sign : 0;
  }
  for (const auto& [name, amount] : lent.terms.resources)
    host.used_resources[name] += sign * amount;
  auto& count = host.job_workers[lent.job];
  count += sign;
  if (count == 0)
    host.job_workers.erase(lent.job);
}

const pool::worker* pool::find(worker_id id) const {
  const auto home = homes_.find(id);
  return home == homes_.end() ? nullptr : &nodes_.at(home->second).workers.at(id);
}

std::vector<worker_id> pool::workers_on(const std::string& node) const {
  std::vector<worker_id> ids;
  for (const auto& [id, each] : nodes_.at(node).workers)
    ids.push_back(id);
  return ids;
}

std::vector<worker_id> pool::workers_of(job_id job) const {
  std::vector<worker_id> ids;
  for (const auto& [name, host] : nodes_)
    if (host.job_workers.contains(job))
      for (const auto& [id, each] : host.workers)
        if (each.job == job)
          ids.push_back(id);
  std::ranges::sort(ids);
  return ids;
}

int pool::count_workers(job_id job) const {
  int count = 0;
  for (const auto& [name, host] : nodes_)
    count += amount_in(host.job_workers, job);
  return count;
}

bool pool::has_open_node() const {
  return std::ranges::any_of(nodes_, [](const auto& each) { return each.second.open; });
}

std::vector<node_status> pool::status() const {
  std::vector<node_status> all;
  for (const auto& [name, host] : nodes_) {
    node_status next{.name = name,
                     .address = host.offer.address,
                     .cpus = host.offer.cpus,
                     .free_cpus = std::max<milli>(host.offer.cpus - host.used_cpus, 0),
                     .gpus = host.offer.gpus,
                     .resources = host.offer.resources,
                     .busy_workers = busy_workers(host)};
    for (const int gpu : host.offer.gpus) {
      next.free_gpus += free_share(host, gpu, 0);
      if (!may_use(host, gpu, 0))
        next.failed_gpus.push_back(gpu);
    }
    for (const auto& [resource, amount] : host.offer.resources)
      next.free_resources[resource] =
          std::max<milli>(amount - amount_in(host.used_resources, resource), 0);
    all.push_back(std::move(next));
  }
  return all;
}

} // namespace troupe
