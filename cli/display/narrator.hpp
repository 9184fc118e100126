#pragma once

#include "actors/state/status.hpp"

#include <chrono>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// Turns a job's events into lines for people: one for each thing that happened, though a death
/// and the recovery from it are several events. It has no clock and does no I/O.
class narrator {
public:
  using time_point = std::chrono::steady_clock::time_point;
  using line_sink = std::function<void(const std::string&)>;

  /// `hint` makes a line, from the number of workers, to follow the first pids. It may be empty.
  explicit narrator(line_sink say, std::function<std::string(int)> hint = {});

  /// Takes a line of `events.jsonl`, and ignores one that it does not understand.
  void on_event(const std::string& line, time_point now);

  /// Tells of deaths that have waited too long for their outcome.
  void on_tick(time_point now);

  /// Whether a generation has formed.
  bool has_trained() const { return has_trained_; }

  /// The job's last line: where its model is, or why there is none.
  std::string ending(const job_status& job) const;

private:
  using pid_by_worker = std::map<worker_id, int>;

  void on_ranked(const nlohmann::json& event);
  void on_lost(const nlohmann::json& event, time_point now);
  void on_resumed(const nlohmann::json& event);
  void say_after_deaths(const std::string& outcome);

  line_sink say_;
  std::function<std::string(int)> hint_;
  std::optional<pid_by_worker> told_; ///< The members, as the reader knows them.
  pid_by_worker ranked_;
  std::vector<std::string> deaths_; ///< Not told yet.
  time_point first_death_;
  bool has_trained_ = false;
  std::string last_score_; ///< A job that stops early scores its last step twice.
  std::string paused_for_;
  std::string model_;
};

} // namespace troupe
