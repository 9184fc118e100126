#pragma once

#include "actors/disk/run_folder.hpp"
#include "actors/disk/state_folder.hpp"
#include "actors/protocol/basic_actor.hpp"
#include "actors/services.hpp"
#include "actors/state/heartbeat.hpp"
#include "actors/state/pool.hpp"
#include "actors/state/quarantine.hpp"
#include "actors/state/scheduler.hpp"

#include <caf/typed_response_promise.hpp>

#include <deque>
#include <memory>

namespace troupe {

struct job_setup;

struct supervisor_setup {
  cluster_settings settings;
  notice_sink notice;
  std::shared_ptr<state_folder> state; ///< None without `--state`.
  cluster_record cluster;
  std::vector<job_record> jobs; ///< From before a restart.
};

inline worker_news news_of(const worker_exit& exit) {
  return {exit.worker, worker_news::kind::gone, exit.cause,
          exit.by_itself ? loss_kind::exited : loss_kind::other};
}

/// Knows the nodes and their workers, watches them, and lends workers to jobs and groups.
class supervisor final : public basic_actor<supervisor_actor> {
public:
  supervisor(caf::actor_config& config, const supervisor_setup& setup);

  behavior_type make_behavior() override;
  void on_exit() override;

  /// Adopts the stored jobs, once the port is known.
  void open(const endpoint& address);

  /// Takes no more jobs. Returns those that have not ended, each with what gets it to safety.
  std::vector<std::pair<job_actor, job_command>> close();

  /// As `supervisor_service::close_if_unused`.
  bool close_if_unused(const std::optional<std::string>& ignored);

  /// Whether an agent that is stopping still waits to hear that its workers may go.
  bool has_leaving_node() const {
    return std::ranges::any_of(
        nodes_, [](const auto& each) { return each.second.leaving && each.second.life.answers(); });
  }

private:
  struct node_link {
    agent_actor handle;
    heartbeat life;
    bool leaving = false;
    std::map<job_id, std::optional<data_opened>> data; ///< None while it is being read.
    std::map<worker_id, job_id> dying;                 ///< Killed, and not yet reaped.
  };

  struct worker_link {
    worker_actor handle;
    heartbeat life;
    int pid = 0;
    bool expected = false; ///< It has been in touch before, so it has no excuse for silence.
    bool silent = false;
    std::optional<data_settings> decoded; ///< Its job's data on its node, once that is ready.
    uint16_t port = 0;
    int64_t placed_in_beat = 0;  ///< When it was last lent or given back.
    int64_t promised_memory = 0; ///< What it was expected to take when it was lent.
    bool hung_up = false;        ///< Its connection closed while it still answered.
    bool dead = false;           ///< Its group keeps what it reserved, for a replacement.
  };

  struct job_link {
    job_actor handle;
    job_settings settings;
    python_program python;       ///< Without its sources.
    std::optional<demand> needs; ///< Worked out once there is a node.
    int64_t wanted = 0;
    int64_t granted = 0;
    int size = 0;      ///< How many workers its user wants.
    int most_gpus = 0; ///< That the cluster has had in the job's time.
    std::string shortage;
    quarantine bad_nodes;
    bool nodes_checked = false;
    bool told_of_data = false;
    int recent_nodes = 0;        ///< While any has just joined, no worker is placed.
    int64_t memory = 0;          ///< That a new worker is expected to need.
    int losses_unanswered = 0;   ///< Workers that it has just lost, and not yet asked to replace.
    int64_t short_for_beats = 0; ///< How long it has had too few workers to train.
    int moves_left = 0;          ///< Tries to spread its workers since room last appeared.
    bool has_run = false;
    bool ended = false;
  };

  struct group_link {
    driver_actor handle;
    group_request terms;
    int64_t request = 0;
    int awaited = 0; ///< How many workers that request still waits for.
    std::string shortage;
    std::vector<seat> seats;
    script_launch launch;
  };

  struct script_link {
    job_actor handle;
    std::optional<std::string> open_as; ///< The run id by which runners join on their own.
    bool ended = false;
  };

  // supervisor.cpp
  void beat();
  void on_down(const caf::actor_addr& peer);
  void on(const pong& message);
  void on(const leaving& message);
  cluster_found survey() const;
  void store_cluster();

  // supervisor_nodes.cpp
  void on(const agent_hello& message);
  std::string name_for(const agent_hello& message);
  void reconcile(const std::string& node, const agent_hello& message);
  void on(const data_opened& message);
  void on(const node_checkup& message, caf::typed_response_promise<node_findings> reply);
  void review_node(const std::string& node);
  void give_up_node(const std::string& node);
  void forget_if_deserted(const std::string& node);
  std::optional<std::string> node_of_sender();

  // supervisor_workers.cpp
  void on(const worker_hello& message);
  void on(const worker_output& message);
  void on(const worker_exit& message);
  void on(const worker_returned& message);
  void on(const worker_evicted& message);
  void on(const gpu_spoilt& message);
  void rule_out_gpu(const std::string& node, int gpu, job_id job, const std::string& why);
  void start_process(const lease& terms, const script_launch& launch = {},
                     const python_program& python = {});
  /// Such a worker has run a script, and can serve no other job.
  bool runs_python(job_id job) const {
    return jobs_.contains(job) && jobs_.at(job).python.exists();
  }
  void announce(worker_id worker);
  void review_worker(worker_id worker);
  void retire(worker_id worker);
  void kill(worker_id worker);
  void forget(worker_id worker);
  void drop(worker_id worker);
  void tell_job(const worker_news& news);

  // supervisor_jobs.cpp
  void submit(const submission& message, caf::typed_response_promise<job_found> reply);
  job_found start_job(job_setup setup);
  job_found find(job_id job) const;
  void adopt(const job_record& record);
  void spawn_job(job_setup setup);
  void on(const workers_wanted& message);
  void on(const job_ended& message);
  void on(const steps_lost& message);

  // supervisor_placement.cpp
  void await_more_nodes();
  void staff_jobs();
  std::optional<claim> claim_of(job_id id, job_link& link);
  void report_lack(job_link& link, const workers_lacking& news);
  void hand_out(job_id id, job_link& link, const pool::grant& grant);
  void keep_place_for(job_id job);
  void note_free_memory(const std::string& node, int64_t bytes);
  void note_new_room();
  void review_placement();
  void spread_workers(job_id id, job_link& link);
  int64_t beats_in(std::chrono::milliseconds time) const;
  workers_lacking lack_of(job_id id, const job_link& link, const demand& needs) const;
  void avoid_node(job_id job, const std::string& node, const std::string& why);
  void request_data(const std::string& node, job_id job);

  // supervisor_groups.cpp
  job_found open_group(const group_request& message);
  void on(const group_change& message);
  void on(const output_taken& message);
  void end_group(job_id group);
  void staff(group_link& link);
  void release(worker_id worker);
  void tell_group(worker_news news);
  group_status describe(const group_link& link) const;

  // supervisor_scripts.cpp
  job_found open_script(const script_request& message);
  void end_script(job_id job);

  supervisor_setup setup_;
  std::string address_;
  bool open_ = false;
  int beat_limit_;
  int64_t beats_ = 0;
  int64_t next_move_beat_ = 0;
  pool pool_;
  coordinator_actor coordinator_; ///< Started when a world first needs it.
  std::map<std::string, node_link> nodes_;
  std::map<worker_id, worker_link> workers_;
  std::map<job_id, job_link> jobs_;
  std::map<job_id, group_link> groups_;
  std::map<job_id, script_link> scripts_;
  std::deque<job_id> ended_jobs_;
  std::map<caf::actor_addr, std::string> node_names_;
  std::map<caf::actor_addr, worker_id> worker_ids_;
};

} // namespace troupe
