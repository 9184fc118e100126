#pragma once

#include "actors/job/log_desk.hpp"
#include "actors/state/script_layout.hpp"
#include "actors/supervisor/pulse.hpp"
#include "actors/wire/basic_actor.hpp"
#include "config/cluster_settings.hpp"

#include <caf/typed_response_promise.hpp>

namespace troupe {

struct script_setup {
  job_id id = 0;
  script_terms terms;
  bool submitted = false; ///< Its runners are the workers of a group, which it drives.
  reader_actor owner;     ///< The submitter, unless that has detached.
  supervisor_actor supervisor;
  cluster_settings settings;
  int beat_limit = 0;
};

/// A launched script: it ranks the workers of its runners, and starts all of them again after a
/// failure or a resize. After the end it stays, to answer for the result.
class script_job final : public basic_actor<script_actor> {
public:
  script_job(caf::actor_config& config, const script_setup& setup);

  behavior_type make_behavior() override;
  void on_exit() override;

private:
  using promise = caf::typed_response_promise<job_answer>;

  enum class phase { gathering, preparing, running, stopping, closing, ended };

  struct runner_link {
    runner_actor handle;
    runner_offer offer;
    pulse life;
    bool leaving = false;
    bool awaits_reader = false; ///< Its latest output has not been acknowledged.
  };

  /// A runner's part in the current attempt.
  struct share {
    runner_offer offer;
    std::vector<seat> seats;
    std::optional<script_ready> ready;
    std::vector<int> pids;
    std::optional<script_ended> ended;
  };

  struct fault {
    runner_id runner = 0;
    std::string headline;
    bool is_of_node = true; ///< And not of one of its workers.
  };

  // script_job.cpp
  void advance();
  void gather();
  void prepare(const script_layout& layout);
  void begin();
  void on(const script_failed& message);
  void fail(const fault& first);
  void stop(int signal);
  void conclude();
  std::string describe_failure() const;
  void end_with(script_over outcome);
  void finish();
  share* share_of_sender();

  // script_job_runners.cpp
  void on(const runner_hello& message);
  std::string objection_to(const runner_hello& message) const;
  void on(const leaving& message);
  void on(const group_changed& message);
  void on(const worker_news& message);
  void on_down(const caf::actor_addr& peer);
  void lose(runner_id id, const std::string& cause);
  void dismiss(runner_id id, const script_over& outcome);
  void staff();
  void beat();
  bool may_start() const;
  runner_offers offers() const;
  runner_id sender_id();

  // script_job_clients.cpp
  void on(const job_command& message, promise reply);
  std::string objection_to_scale(int workers) const;
  void on(const script_signal& message);
  void cancel(int signal, script_over outcome);
  void on(const follow_job& message);
  void on(script_output&& message);
  void acknowledge_output();
  void announce(const std::string& text, bool to_launchers = true);
  void publish(std::string json);
  std::string shortage() const;
  job_status status() const;

  script_setup setup_;
  phase phase_ = phase::gathering;
  std::optional<int> scaled_to_;
  int64_t attempts_ = 0;
  int restarts_ = 0;
  bool has_run_ = false;
  bool waits_for_nodes_ = false;
  script_layout layout_;
  std::map<runner_id, share> shares_;
  std::optional<fault> fault_; ///< The first of this attempt.
  std::optional<script_over> outcome_;

  std::map<runner_id, runner_link> runners_;
  runner_id last_runner_ = 0;
  int recent_runners_ = 0;

  std::map<worker_id, std::string> leases_; ///< The nodes that the supervisor has given.
  std::vector<worker_id> to_release_;
  std::vector<std::string> to_avoid_;
  int64_t request_ = 0;
  int requested_ = 0;
  std::string lacking_; ///< Why that request waits; empty until the supervisor has answered.

  log_desk logs_;
  std::deque<job_event> events_;
  std::map<caf::actor_addr, follower_actor> followers_;
  std::vector<promise> awaiting_end_;
};

} // namespace troupe
