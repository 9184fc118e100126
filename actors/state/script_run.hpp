#pragma once

#include "actors/state/lease.hpp"
#include "actors/state/script_layout.hpp"

#include <functional>
#include <variant>

namespace troupe {

struct script_rules {
  job_id id = 0;
  script_terms terms;
  bool submitted = false;              ///< Its runners are the workers of a group, which it drives.
  std::chrono::milliseconds silence{}; ///< After which its owner gives a runner up.
};

/// What a `script_run` has its owner do.
struct script_effects {
  using order = std::variant<script_prepare, script_begin, script_stop, script_signal,
                             script_remark, script_over>;

  std::function<void(runner_id, const order&)> runner;
  std::function<void(const group_change&)> supervisor;
  std::function<void(const std::string& text, bool to_launchers)> announce;
  std::function<void()> began;   ///< All workers of an attempt are told to start.
  std::function<void()> running; ///< They have all started.
  std::function<void(const script_over&)> concluded; ///< Before the runners are dismissed.
  std::function<void()> finished;
  std::function<void(std::chrono::milliseconds, std::function<void()>)> later;
};

/// A launched script: it ranks the workers of its runners, and starts all of them again after a
/// failure or a resize. Pure: it has no clock, and only calls its effects.
class script_run {
public:
  script_run(script_rules rules, script_effects tell)
      : setup_(std::move(rules)), tell_(std::move(tell)) {}

  /// Takes every step that has become possible. The calls below do so by themselves.
  void advance();

  // News from the runner with this number, which its owner has chosen.
  void on(runner_id id, const runner_hello& message);
  void on(runner_id id, const script_ready& message);
  void on(runner_id id, const script_began& message);
  void on(runner_id id, const script_vitals& message);
  void on(runner_id id, const script_failed& message);
  void on(runner_id id, const script_ended& message);
  void on(runner_id id, const script_signal& message);
  void on(runner_id /*id*/, const script_remark& message) { announce(message.text); }
  void leave(runner_id id);
  void lose(runner_id id, const std::string& cause);
  void give_up(runner_id id); ///< It is silent.

  // News from the supervisor, of a submitted script's nodes.
  void granted(int64_t request, const std::vector<lease>& leases);
  void lacking(const std::string& reason);
  void gone(worker_id worker, loss_kind loss, const std::string& detail);

  /// Returns why not, if it cannot; as does the next.
  std::string scale(int workers);
  /// Kills that worker, and restarts all for free.
  std::string replace(int rank);
  void cancel(int signal, script_over outcome);

  bool has_runner(runner_id id) const { return runners_.contains(id); }
  /// The runner that an agent has started as `worker`, or 0.
  runner_id runner_of(worker_id worker) const;
  const std::optional<script_over>& outcome() const { return outcome_; }
  bool has_finished() const { return phase_ == phase::ended; }
  job_status status() const;

private:
  enum class phase { gathering, preparing, running, stopping, closing, ended };

  struct runner_link {
    runner_offer offer;
    bool leaving = false;
  };

  /// A runner's part in the current attempt.
  struct share {
    runner_offer offer;
    std::vector<seat> seats;
    std::optional<script_ready> ready;
    std::vector<int> pids;
    std::vector<worker_vitals> vitals;
    std::optional<script_ended> ended;
  };

  struct fault {
    runner_id runner = 0;
    std::string headline;
    bool is_of_node = true; ///< And not of one of its workers.
    int stuck_rank = -1;
  };

  /// What to go back to, if the script fails at the size that it has been scaled to.
  struct earlier_size {
    std::optional<int> scaled_to;
    int restarts = 0;
  };

  // script_run.cpp
  void gather();
  void prepare(const script_layout& layout);
  void begin();
  void fail(const fault& first);
  void stop(int signal, int killed_rank = -1);
  void conclude();
  std::string describe_failure() const;
  void end_with(script_over outcome);

  // script_run_runners.cpp
  std::string objection_to(const runner_hello& message) const;
  void dismiss(runner_id id, const script_over& outcome);
  void staff();
  bool may_start() const;
  runner_offers offers() const;

  // script_run_commands.cpp
  void announce(const std::string& text, bool to_launchers = true);
  std::string shortage() const;
  int world_size() const;
  bool is_trying_size() const;
  void try_size();
  bool gives_size_up() const;
  void scale_back();

  script_rules setup_;
  script_effects tell_;
  phase phase_ = phase::gathering;
  std::optional<int> scaled_to_;
  std::optional<int> attempt_scaled_to_;
  std::vector<earlier_size>
      earlier_sizes_; ///< The latest last. None once a size has proved itself.
  int64_t attempts_ = 0;
  int restarts_ = 0;
  bool has_run_ = false;
  bool waits_for_nodes_ = false;
  script_layout layout_;
  std::map<runner_id, share> shares_;
  std::optional<fault> fault_; ///< The first of this attempt.
  std::optional<script_over> outcome_;

  std::map<runner_id, runner_link> runners_;
  int recent_runners_ = 0;

  std::map<worker_id, std::string> leases_; ///< The nodes that the supervisor has given.
  std::vector<worker_id> to_release_;
  std::vector<std::string> to_avoid_;
  int64_t request_ = 0;
  int requested_ = 0;
  std::string lacking_; ///< Why that request waits; empty until the supervisor has answered.
};

} // namespace troupe
