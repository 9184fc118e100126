#pragma once

#include "actors/job/event_feed.hpp"
#include "actors/job/log_feed.hpp"
#include "actors/protocol/basic_actor.hpp"
#include "actors/state/heartbeat.hpp"
#include "actors/state/script_run.hpp"

#include <caf/typed_response_promise.hpp>

namespace troupe {

struct script_setup {
  script_rules rules;
  reader_actor owner; ///< The submitter, unless that has detached.
  supervisor_actor supervisor;
  std::chrono::milliseconds beat_interval{};
  int beat_limit = 0;
};

/// A launched script's job: it feeds `script_run`, carries out its effects, and serves the logs and
/// the events. After the end it stays, to answer for the result.
class script_job final : public basic_actor<script_actor> {
public:
  script_job(caf::actor_config& config, const script_setup& setup);

  behavior_type make_behavior() override;
  void on_exit() override;

private:
  using promise = caf::typed_response_promise<job_answer>;

  struct runner_link {
    runner_actor handle;
    heartbeat life;
    bool awaits_reader = false; ///< Its latest output has not been acknowledged.
  };

  script_effects effects();
  /// 0 unless the sender is one of the script's runners.
  runner_id sender_id();
  void on(const runner_hello& message);
  void on(const job_command& message, promise reply);
  void on(script_output&& message);
  void on_down(const caf::actor_addr& peer);
  void beat();
  void acknowledge_output();
  void record(const char* name, const nlohmann::ordered_json& fields, bool for_followers);
  void finish();

  script_setup setup_;
  script_run run_;
  std::map<caf::actor_addr, runner_id> numbers_;
  std::map<runner_id, runner_link> runners_;
  runner_id last_runner_ = 0;
  log_feed logs_;
  event_feed feed_;
  std::vector<promise> awaiting_end_;
};

} // namespace troupe
