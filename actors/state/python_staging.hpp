#pragma once

#include "actors/state/status.hpp"

#include <algorithm>
#include <set>

namespace troupe {

/// What the holders of a Python job know of workers that have not joined yet.
struct newcomers {
  worker_id first_asking = 0; ///< The oldest that waits for a briefing, if any does.
  int count = 0;              ///< Those that wait for one, or are getting ready after it.

  bool operator==(const newcomers&) const = default;
};

/// Follows a Python job's workers from their start until they first join a generation. Pure.
///
/// On each host one worker runs the script up to `Job()` before the others begin, since that part
/// may download files. In `Job()` a worker asks for a **briefing**: where in the script the job is.
class python_staging {
public:
  void add(worker_id worker, const std::string& host) { workers_[worker] = {host}; }
  void forget(worker_id worker) {
    workers_.erase(worker);
    seated_.erase(worker);
  }

  /// If it may not, `take_released` will name it once it may.
  bool may_start(worker_id worker) {
    if (seated_.contains(worker))
      return true;
    auto& own = workers_.at(worker);
    const auto on_host = [&](const auto& each) { return each.second.host == own.host; };
    own.held =
        !opened_.contains(own.host) && std::ranges::find_if(workers_, on_host)->first != worker;
    return !own.held;
  }

  std::vector<worker_id> take_released() {
    std::vector<worker_id> released;
    for (const auto& [id, each] : workers_)
      if (each.held && may_start(id))
        released.push_back(id);
    return released;
  }

  void asks(worker_id worker) {
    workers_.insert(seated_.extract(worker));
    advance(worker, phase::asking);
  }

  void seated(worker_id worker) {
    advance(worker, phase::seated);
    seated_.insert(workers_.extract(worker));
  }

  /// Returns those that were waiting for one.
  std::vector<worker_id> brief() {
    std::vector<worker_id> asking;
    for (auto& [id, each] : workers_) {
      if (each.at == phase::asking) {
        each.at = phase::briefed;
        asking.push_back(id);
      }
    }
    return asking;
  }

  newcomers news() const {
    newcomers told;
    for (const auto& [id, each] : workers_) {
      told.count += each.at == phase::asking || each.at == phase::briefed ? 1 : 0;
      if (each.at == phase::asking && told.first_asking == 0)
        told.first_asking = id;
    }
    return told;
  }

private:
  enum class phase { starting, asking, briefed, seated };

  struct entry {
    std::string host;
    phase at = phase::starting;
    bool held = false;
  };

  void advance(worker_id worker, phase next) {
    if (const auto found = workers_.find(worker); found != workers_.end()) {
      found->second.at = next;
      opened_.insert(found->second.host);
    }
  }

  std::map<worker_id, entry> workers_;
  std::map<worker_id, entry> seated_; ///< Apart, since the others are looked at after every report.
  std::set<std::string> opened_;      ///< The hosts on which a worker has reached `Job()`.
};

} // namespace troupe
