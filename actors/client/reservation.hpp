#pragma once

#include "actors/state/pool.hpp"
#include "actors/state/ranking.hpp"

#include <functional>

namespace troupe {

/// What the supervisor says about a group. These run one at a time, on a thread of the client's.
struct reservation_callbacks {
  std::function<void(int64_t request, const std::vector<lease>& granted)> changed;
  std::function<void(const std::string& reason)> lacking;
  std::function<void(worker_id, int pid, uint16_t port)> online;
  std::function<void(worker_id, const std::string& cause)> gone;
  std::function<void(worker_id, const std::string& text)> output;
  std::function<void()> supervisor_lost;
};

/// A worker group as the supervisor knows it. No call blocks. Destroying it ends the group, and
/// waits for any call of the listener.
class reservation {
public:
  virtual ~reservation() = default;

  virtual job_id id() const = 0;

  /// See `group_change`. Both are answered by `changed`.
  virtual void change(int64_t request, const std::vector<worker_id>& release, int add) = 0;
  virtual void end(int64_t request) = 0;

  /// For `status` to show.
  virtual void ranked(const std::vector<seat>& seats) = 0;
};

} // namespace troupe
