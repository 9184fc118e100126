// Which GPUs a worker gets and sees, and which are ruled out after a fault.
#include "actors/state/pool.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace troupe {

void pool::rule_out_gpu(const std::string& node, int gpu, job_id job, const std::string& why) {
  nodes_.at(node).ruled_out.try_emplace({gpu, job}, why);
}

void pool::forgive_gpus(const std::string& node) {
  nodes_.at(node).ruled_out.clear();
}

bool pool::may_use(const node& host, int gpu, job_id job) {
  return !host.ruled_out.contains({gpu, 0}) && !host.ruled_out.contains({gpu, job});
}

bool pool::all_gpus_ruled_out(job_id job) const {
  for (const auto& [name, host] : nodes_)
    for (const int gpu : host.offer.gpus)
      if (may_use(host, gpu, job))
        return false;
  return offered_gpus() > 0;
}

std::string pool::gpu_outage(job_id job) const {
  for (const auto& [name, host] : nodes_)
    for (const auto& [whose, why] : host.ruled_out)
      if (whose.second == 0 || whose.second == job)
        return fmt::format(
            "GPU {} of node {} is out: {}; reset or replace it, and start troupe there again",
            whose.first, name, why);
  return {};
}

int pool::offered_gpus() const {
  size_t count = 0;
  for (const auto& [name, host] : nodes_)
    count += host.open ? host.offer.gpus.size() : 0;
  return static_cast<int>(count);
}

int pool::working_gpus() const {
  int count = 0;
  for (const auto& [name, host] : nodes_)
    for (const int gpu : host.offer.gpus)
      count += host.open && may_use(host, gpu, 0) ? 1 : 0;
  return count;
}

std::vector<worker_id> pool::idle_on(const std::string& node, const std::vector<int>& gpus) const {
  std::vector<worker_id> ids;
  for (const auto& [id, each] : nodes_.at(node).workers)
    if (each.job == 0 && std::ranges::find_first_of(each.terms.gpus, gpus) != each.terms.gpus.end())
      ids.push_back(id);
  return ids;
}

/// A job that shares a GPU keeps it, also when the worker that reserved it is gone.
milli pool::free_share(const node& host, int gpu, job_id job) {
  return may_use(host, gpu, job) && amount_in(host.gpu_sharers, gpu) == 0
             ? whole - amount_in(host.used_gpus, gpu)
             : 0;
}

/// Fills in what `terms` say of GPUs, and returns whether the node has room.
bool pool::choose_gpus(const node& host, job_id job, const demand& needs, lease& terms) {
  std::map<int, int> own_workers; // By their first GPU.
  std::set<int> warm;
  for (const auto& [id, each] : host.workers) {
    if (each.terms.gpus.empty())
      continue;
    if (each.job == job)
      ++own_workers[each.terms.gpus.front()];
    else if (each.job == 0 && each.terms.kind.program == needs.program)
      warm.insert(each.terms.gpus.begin(), each.terms.gpus.end());
  }
  auto by_load = host.offer.gpus;
  std::ranges::stable_sort(by_load, {}, [&](int gpu) {
    return std::pair(amount_in(host.gpu_workers, gpu), !warm.contains(gpu));
  });
  const auto count = static_cast<size_t>(std::max<milli>(needs.gpus / whole, 1));
  for (const int gpu : by_load)
    if (terms.gpus.size() < count && free_share(host, gpu, job) >= terms.gpu_share)
      terms.gpus.push_back(gpu);
  if (terms.gpus.size() < count) {
    const auto shared = std::ranges::find_if(by_load, [&](int gpu) {
      const int own = amount_in(own_workers, gpu);
      return may_use(host, gpu, job) && own > 0 && own < needs.workers_per_gpu &&
             own == amount_in(host.gpu_workers, gpu);
    });
    if (shared == by_load.end())
      return false;
    terms.gpus = {*shared};
    terms.gpu_share = 0;
  }
  std::ranges::sort(terms.gpus);
  if (needs.cuda) {
    terms.kind.own_host_id = host.offer.mig || own_workers.contains(terms.gpus.front());
    show_usable_gpus(host, job, terms);
  }
  return true;
}

/// A worker sees its peers' GPUs, so that NCCL can copy between them. It does not see a failed one,
/// since CUDA ignores all that are listed after a GPU that is gone.
void pool::show_usable_gpus(const node& host, job_id job, lease& terms) {
  auto& visible = terms.kind.visible_gpus;
  visible = host.offer.mig ? terms.gpus : host.offer.gpus;
  std::erase_if(visible, [&](int gpu) { return !may_use(host, gpu, job); });
  terms.device = static_cast<int>(std::ranges::find(visible, terms.gpus.front()) - visible.begin());
}

} // namespace troupe
