#include "actors/insight/rank_monitor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

/// A rank is slow if its own work takes this many times the median's, and the difference is this
/// share of its step, in this many comparisons in a row.
constexpr double least_slowdown = 1.3;
constexpr double least_share_of_step = 0.1;
constexpr int strikes_to_flag = 5;

double own_seconds(const rank_vitals& vitals) {
  return vitals.data_seconds.value() + vitals.compute_seconds.value();
}

bool is_busy(const member_status& member) {
  const auto doing = member.vitals.doing;
  return doing == activity::data || doing == activity::compute || doing == activity::saving;
}

const char* predicate_for(const member_status& member) {
  return is_unheard(member)                        ? "does not answer"
         : member.vitals.doing == activity::data   ? "is still loading its data"
         : member.vitals.doing == activity::saving ? "is copying the state for a checkpoint"
                                                   : "is still computing";
}

} // namespace

void rank_monitor::expect(worker_id worker) {
  entries_[worker].heard[0] = ++reports_;
  quiet_ = {};
  all_unheard_ = false;
}

void rank_monitor::take(worker_id worker, const rank_vitals& vitals) {
  auto& own = entries_[worker];
  own.vitals = vitals;
  own.heard = {++reports_, own.heard[0], own.heard[1]};
  quiet_ = {};
  all_unheard_ = false;
}

void rank_monitor::advance(std::chrono::milliseconds time, std::chrono::milliseconds interval) {
  quiet_ += time;
  all_unheard_ = quiet_ > 2 * interval + std::chrono::seconds(2);
}

void rank_monitor::compare(const std::vector<member_status>& in_towers) {
  std::map<worker_id, int> tower_of;
  for (const auto& member : in_towers)
    tower_of[member.worker] = member.part;
  std::map<int, std::vector<entry*>> by_tower;
  for (auto& [worker, each] : entries_)
    if (own_seconds(each.vitals) > 0)
      by_tower[tower_of[worker]].push_back(&each);
  for (const auto& [tower, alike] : by_tower)
    compare_alike(alike);
}

void rank_monitor::compare_alike(const std::vector<entry*>& alike) {
  std::vector<double> times(alike.size());
  std::ranges::transform(alike, times.begin(),
                         [](const entry* each) { return own_seconds(each->vitals); });
  // The lower median, so that of two ranks one can be slow.
  const auto median = times.begin() + (std::ssize(times) - 1) / 2;
  std::ranges::nth_element(times, median);
  for (auto* one : alike) {
    auto& each = *one;
    const double own = own_seconds(each.vitals);
    if (std::exchange(each.compared_step, each.vitals.step) == each.vitals.step)
      continue;
    const double step = own + each.vitals.waiting_seconds.value();
    if (own >= least_slowdown * *median && own - *median >= least_share_of_step * step) {
      each.strikes = std::min(each.strikes + 1, strikes_to_flag);
      if (each.strikes == strikes_to_flag)
        each.slowdown = own / *median;
    } else {
      // One good second does not clear a rank that is flagged.
      each.strikes = each.slowdown > 0 ? std::max(each.strikes - 2, 0) : 0;
      if (each.strikes == 0)
        each.slowdown = 0;
    }
  }
}

void rank_monitor::describe(std::vector<member_status>& members) const {
  // Unheard is who has not reported while another did three times, however often that is.
  int64_t overdue_before = 0;
  for (const auto& [worker, each] : entries_)
    overdue_before = std::max(overdue_before, each.heard.back());
  for (auto& member : members) {
    const auto found = entries_.find(member.worker);
    if (found == entries_.end())
      continue;
    member.vitals = found->second.vitals;
    member.vitals.slowdown = real::of(found->second.slowdown);
    if (all_unheard_ || found->second.heard[0] < overdue_before)
      member.vitals.doing = activity::unheard;
  }
}

bool is_unheard(const member_status& member) {
  return member.vitals.doing == activity::unheard || member.state == member_state::silent;
}

std::vector<const member_status*> ranks_holding_up(const job_status& job) {
  std::vector<const member_status*> unheard;
  std::vector<const member_status*> busy;
  size_t ranked = 0;
  for (const auto& member : job.members) {
    if (member.rank < 0)
      continue;
    ++ranked;
    if (is_unheard(member))
      unheard.push_back(&member);
    else if (is_busy(member))
      busy.push_back(&member);
  }
  if (job.history.stalled_seconds.value() <= 0 || busy.size() == ranked)
    return {};
  unheard.insert(unheard.end(), busy.begin(), busy.end());
  return unheard;
}

std::string stall_reason(const job_status& job) {
  const auto answers = [](const member_status& each) {
    return each.rank >= 0 && !is_unheard(each);
  };
  const auto late = ranks_holding_up(job);
  if (!late.empty() && std::ranges::none_of(job.members, answers))
    return job.reason.empty() ? fmt::format("no rank answers, such as rank {} on node {}",
                                            late[0]->rank, late[0]->node)
                              : "";
  if (!late.empty())
    return fmt::format("rank {} on node {} {}{}, and the other ranks wait", late[0]->rank,
                       late[0]->node, predicate_for(*late[0]),
                       late.size() > 1 ? fmt::format(" ({} ranks are late)", late.size()) : "");
  if (job.members.empty())
    return {};
  const auto& first = job.members.front();
  if (is_busy(first))
    return fmt::format("rank 0{} {}", job.world_size > 1 ? ", like every other," : "",
                       predicate_for(first));
  // The ranks report at different moments, so on one node this is only a slow step.
  const auto is_elsewhere = [&](const member_status& each) { return each.node != first.node; };
  if (first.vitals.doing == activity::waiting && std::ranges::any_of(job.members, is_elsewhere))
    return "every rank waits for the others, which points at the network between them";
  return job.progress.step == job.progress.total_steps && job.progress.step > 0
             ? "the model is being written"
             : "";
}

} // namespace troupe
