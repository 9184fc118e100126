#pragma once

#include "actors/protocol/interfaces.hpp"

#include <caf/send.hpp>
#include <nlohmann/json_fwd.hpp>

#include <deque>

namespace troupe {

/// The time, as events give it.
double unix_seconds();

/// A line of `events.jsonl`, without its line break.
std::string event_line(job_id job, const char* name, const nlohmann::ordered_json& fields,
                       double time = unix_seconds());

/// The `workers` of a `ranked` event.
nlohmann::ordered_json ranked_workers(const job_status& job);

/// Keeps a job's latest events, and sends them to those who follow it.
class event_feed {
public:
  /// Its number is at least `least_number`, and above all earlier ones.
  void publish(std::string line, int64_t least_number = 0) {
    constexpr size_t most_recent = 256;
    const auto last = recent_.empty() ? 0 : recent_.back().number;
    recent_.push_back({std::max(last + 1, least_number), std::move(line)});
    if (recent_.size() > most_recent)
      recent_.pop_front();
    tell_all(recent_.back());
  }

  /// Sends what it has missed and, once the job has ended, its `result`.
  void follow(const follower_actor& follower, const follow_job& request,
              const std::optional<job_status>& result) {
    for (const auto& event : recent_)
      if (request.after >= 0 && event.number > request.after)
        caf::anon_send(follower, event);
    if (result)
      caf::anon_send(follower, job_answer{.status = *result});
    else
      followers_.emplace(follower.address(), follower);
  }

  void tell_all(const auto& news) const {
    for (const auto& [address, follower] : followers_)
      caf::anon_send(follower, news);
  }

  void forget(const caf::actor_addr& follower) { followers_.erase(follower); }
  void forget_all() { followers_.clear(); }

private:
  std::deque<job_event> recent_;
  std::map<caf::actor_addr, follower_actor> followers_;
};

} // namespace troupe
