#include "actors/groups/remote_worker.hpp"

#include "actors/groups/pending_call.hpp"
#include "actors/groups/process_group_state.hpp"
#include "base/errors.hpp"

#include <fmt/format.h>

namespace troupe::detail {

void remote_worker::tell(signal_kind kind, uint64_t id, shared_bytes bytes) const {
  if (link)
    send_signal(*link, kind, id, std::move(bytes));
}

void remote_worker::on(frame given) {
  const auto kind = static_cast<signal_kind>(given.kind);
  if (kind == signal_kind::end_world) {
    if (const auto held = world; held && held->number == given.id)
      held->end(given.bytes);
    return group_lock::notify();
  }
  const auto found = unanswered.find(given.id);
  if (found == unanswered.end())
    return;
  const auto [call, part] = found->second;
  if (kind != signal_kind::running)
    unanswered.erase(found);
  call->answered(part, kind, std::move(given.bytes));
  if (!end_reason.empty())
    group_lock::notify();
}

void remote_worker::lose(const std::string& cause) {
  if (lost)
    return;
  lost = cause;
  if (link)
    std::exchange(link, nullptr)->close();
  for (const auto& [id, share] : std::exchange(unanswered, {}))
    share.first->lose(share.second);
  if (const auto held = world) {
    const auto own = std::ranges::find(held->members, this, [](auto& each) { return each.get(); });
    held->end(fmt::format("rank {} {}", own - held->members.begin(), cause));
  }
  group_lock::notify();
}

std::vector<std::pair<std::shared_ptr<remote_worker>, seat>> seated(const worker_list& workers,
                                                                    bool in_list_order) {
  std::vector<candidate> candidates;
  std::map<worker_id, std::shared_ptr<remote_worker>> by_seniority;
  for (const auto& each : workers) {
    candidates.push_back(
        {each->seniority, each->terms.node, each->terms.address, each->terms.gpus});
    by_seniority[each->seniority] = each;
  }
  std::vector<std::pair<std::shared_ptr<remote_worker>, seat>> all;
  for (auto& place : in_list_order ? seat_in_order(candidates) : rank_workers(candidates)) {
    const auto& worker = by_seniority.at(place.worker);
    place.worker = worker->terms.worker;
    all.emplace_back(worker, std::move(place));
  }
  return all;
}

std::map<std::string, int> threads_by_address(const worker_list& workers) {
  std::map<std::string, int> threads;
  for (const auto& each : workers)
    threads[each->terms.address] += static_cast<int>(std::max<milli>(each->terms.cpus / 1000, 1));
  return threads;
}

worker_ranks ranks_of(const seat& place) {
  return {place.rank, place.world_size, place.node_rank, place.local_rank, place.local_world_size};
}

const std::shared_ptr<remote_worker>& at_rank(const worker_list& ranked, int rank) {
  if (rank < 0 || rank >= std::ssize(ranked))
    throw input_error(
        fmt::format("there is no rank {}; the ranks are 0 to {}", rank, std::ssize(ranked) - 1));
  return ranked[static_cast<size_t>(rank)];
}

} // namespace troupe::detail
