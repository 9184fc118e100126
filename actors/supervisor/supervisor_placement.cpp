// Which job gets which workers, and when. The rules are those of `share_out` and `pool`.
#include "actors/supervisor/supervisor.hpp"

#include "base/errors.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

/// How long a lost worker's place is kept for its job to ask for another.
constexpr std::chrono::seconds place_keeping_time{2};

/// How long a worker may take to get the memory that it was expected to need.
constexpr std::chrono::seconds growing_time{30};

/// Nodes come in groups, and one that has just come may be gone again.
constexpr std::chrono::seconds time_before_moves{10};

constexpr std::chrono::minutes longest_idle_time{10};

int least_workers(const job_settings& job) {
  return std::max(job.min_workers, static_cast<int>(part_weights(job).size()));
}

} // namespace

int64_t supervisor::beats_in(std::chrono::milliseconds time) const {
  return time / setup_.settings.heartbeat_interval;
}

/// Nodes that start together join one by one, and the first would get all of a waiting job.
void supervisor::await_more_nodes() {
  constexpr std::chrono::seconds gathering_time{2};
  const auto connected = [this](worker_id id) { return workers_.at(id).life.connected(); };
  for (auto& [id, link] : jobs_) {
    if (link.ended || std::ranges::any_of(pool_.workers_of(id), connected))
      continue;
    ++link.recent_nodes;
    later(gathering_time, [this, job = id] {
      if (const auto waiting = jobs_.find(job); waiting != jobs_.end()) {
        --waiting->second.recent_nodes;
        staff_jobs();
      }
    });
  }
}

void supervisor::staff_jobs() {
  std::vector<claim> claims;
  for (auto& [id, link] : jobs_)
    if (auto wish = claim_of(id, link))
      claims.push_back(std::move(*wish));
  auto plan = share_out(pool_, claims);
  for (const auto& wish : claims) {
    auto& link = jobs_.at(wish.job);
    for (const auto& grant : plan.grants[wish.job])
      hand_out(wish.job, link, grant);
    if (link.granted < link.wanted && !plan.holds_back)
      report_lack(link, lack_of(wish.job, link, wish.needs));
  }
  for (const auto job : plan.yielding) {
    auto& link = jobs_.at(job);
    link.short_for_beats = 0;
    send(link.handle, job_notice{"it has too few workers to train, so it saves its state and "
                                 "lends their places to a job that can"});
    for (const auto id : pool_.workers_of(job))
      tell_job({id, worker_news::kind::may_leave});
  }
  for (auto& [id, link] : groups_)
    if (!plan.holds_back)
      staff(link);
}

std::optional<claim> supervisor::claim_of(job_id id, job_link& link) {
  link.most_gpus = std::max(link.most_gpus, pool_.offered_gpus());
  if (link.ended || link.size == 0 || link.recent_nodes > 0)
    return std::nullopt;
  try {
    if (!link.needs && pool_.has_open_node())
      link.needs = pool_.demand_of(link.settings);
  } catch (const input_error& error) {
    report_lack(link, {error.what()});
    return std::nullopt;
  }
  auto needs = link.needs.value_or(demand{});
  needs.avoided_nodes = link.bad_nodes.nodes();
  needs.memory = link.memory;
  // Workers share GPUs because the user has asked for so many, and never because GPUs were lost.
  if (needs.cuda && !link.settings.gpus && link.most_gpus > 0)
    needs.workers_per_gpu = (link.size + link.most_gpus - 1) / link.most_gpus;
  return claim{.job = id,
               .needs = std::move(needs),
               .least = least_workers(link.settings),
               .asked = link.wanted - link.granted,
               .has_run = link.has_run,
               .about_to_ask = link.losses_unanswered > 0 && pool_.count_workers(id) < link.size,
               .may_yield = link.short_for_beats > 3 * int64_t{beat_limit_}};
}

void supervisor::report_lack(job_link& link, const workers_lacking& news) {
  if (std::exchange(link.shortage, news.reason) != news.reason || news.for_good)
    send(link.handle, news);
}

void supervisor::hand_out(job_id id, job_link& link, const pool::grant& grant) {
  const auto& terms = grant.terms;
  ++link.granted;
  link.has_run = true;
  link.shortage.clear();
  send(link.handle, worker_granted{terms});
  request_data(terms.node, id);
  // A node that lacks the data is better known now than when a replacement is needed there.
  if (!std::exchange(link.nodes_checked, true))
    for (const auto& node : pool_.nodes_with_room(id, link.needs.value()))
      request_data(node, id);
  if (grant.is_new)
    start_process(terms, {}, link.python);
  auto& process = workers_.at(terms.worker);
  process.placed_in_beat = beats_;
  process.promised_memory = link.memory;
  announce(terms.worker);
}

void supervisor::keep_place_for(job_id job) {
  const auto link = jobs_.find(job);
  if (link == jobs_.end() || link->second.size == 0)
    return;
  ++link->second.losses_unanswered;
  later(place_keeping_time, [this, job] {
    if (const auto same = jobs_.find(job);
        same != jobs_.end() && same->second.losses_unanswered > 0) {
      --same->second.losses_unanswered;
      staff_jobs();
    }
  });
}

void supervisor::note_free_memory(const std::string& node, int64_t bytes) {
  for (const auto id : pool_.workers_on(node))
    if (const auto& link = workers_.at(id); beats_ - link.placed_in_beat < beats_in(growing_time))
      bytes -= link.promised_memory;
  pool_.set_free_memory(node, std::max<int64_t>(bytes, 0));
}

void supervisor::note_new_room() {
  next_move_beat_ = beats_ + beats_in(time_before_moves);
  // Twice, since which workers leave is for the job to say, and may not mend the spread at once.
  for (auto& [id, link] : jobs_)
    link.moves_left = 2;
}

/// At each heartbeat: what depends on time, or on the nodes' free memory.
void supervisor::review_placement() {
  bool any_lacks = false;
  for (auto& [id, link] : jobs_) {
    link.bad_nodes.advance(setup_.settings.heartbeat_interval);
    const bool lacks = !link.ended && link.granted < link.wanted;
    any_lacks = any_lacks || lacks;
    link.short_for_beats = lacks && pool_.count_workers(id) < least_workers(link.settings)
                               ? link.short_for_beats + 1
                               : 0;
  }
  if (any_lacks)
    staff_jobs();
  if (beats_ >= next_move_beat_) {
    next_move_beat_ = beats_ + beats_in(time_before_moves);
    for (auto& [id, link] : jobs_)
      spread_workers(id, link);
  }
  for (const auto id : pool_.workers_of(0))
    if (beats_ - workers_.at(id).placed_in_beat > beats_in(longest_idle_time))
      kill(id);
}

void supervisor::spread_workers(job_id id, job_link& link) {
  auto wish = link.moves_left > 0 ? claim_of(id, link) : std::nullopt;
  if (!wish || wish->asked > 0 || pool_.count_workers(id) != link.size)
    return;
  // A node that has failed the job is used when there is need, and not merely for a better spread.
  wish->needs.avoided_nodes = link.bad_nodes.suspects();
  const int count = pool_.misplaced_workers(id, wish->needs);
  link.moves_left = count > 0 ? link.moves_left - 1 : 0;
  if (count > 0)
    send(link.handle, move_workers{count});
}

workers_lacking supervisor::lack_of(job_id id, const job_link& link, const demand& needs) const {
  if (!needs.avoided_nodes.empty())
    return {link.bad_nodes.reason(*needs.avoided_nodes.begin())};
  const auto outage = needs.gpus > 0 ? pool_.gpu_outage(id) : "";
  if (!outage.empty() && pool_.all_gpus_ruled_out(id))
    return {outage, pool_.count_workers(id) == 0};
  if (!pool_.nodes_with_room(id, needs).empty())
    return {fmt::format("there is no room for the {} workers that it needs at least",
                        least_workers(link.settings))};
  return {pool_.shortage(needs) + (outage.empty() ? "" : "; " + outage)};
}

void supervisor::avoid_node(job_id job, const std::string& node, const std::string& why) {
  const auto link = jobs_.find(job);
  if (link == jobs_.end())
    return;
  auto& bad_nodes = link->second.bad_nodes;
  const bool is_news = !bad_nodes.nodes().contains(node);
  bad_nodes.add(node, why, 3 * setup_.settings.connection_timeout);
  if (is_news)
    send(link->second.handle, job_notice{bad_nodes.reason(node)});
}

void supervisor::request_data(const std::string& node, job_id job) {
  auto& link = nodes_.at(node);
  if (!jobs_.contains(job) || !link.data.try_emplace(job).second)
    return;
  const auto& settings = jobs_.at(job).settings;
  send(link.handle, open_data{job, settings.program, settings.data, jobs_.at(job).python.folder});
}

} // namespace troupe
