#pragma once

#include "actors/state/output_store.hpp"
#include "actors/state/ranking.hpp"

// A launched script is a job with one runner on each node, which starts and watches the workers
// there. An attempt is one start of all workers:
//
//   job                 each runner
//   script_prepare  ->
//                   <-  script_ready
//   script_begin    ->
//                   <-  script_began, script_vitals each second, and perhaps script_failed
//   script_stop     ->                 (after a failure, or for a resize or a cancel)
//                   <-  script_ended

namespace troupe {

/// What holds for all nodes of a launched script.
struct script_terms {
  std::string name;
  std::string run_id = "none";
  std::string backend = "torch";
  int min_nodes = 1;
  int max_nodes = 1;
  int max_restarts = 0;
  int64_t grace_ms = 30'000;
  int64_t join_ms = 600'000;    ///< How long it waits for `min_nodes`; 0 for no limit.
  int64_t last_call_ms = 5'000; ///< How long it waits for another node, after one has joined.
  std::string log_folder;
};

/// What an agent needs to start a runner.
struct script_launch {
  std::vector<std::string> words; ///< After `troupe`; none if users start the runners.
  std::string folder;
  std::map<std::string, std::string> environment;
};

/// What a runner brings to a job.
struct runner_offer {
  worker_id worker = 0; ///< 0 unless an agent has started it.
  std::string node;
  bool shares_node = false; ///< Else a name that is taken gets a number.
  std::string address;
  bool hosts = false; ///< Then it is the one node that is sure to stay, and comes first.
  int node_rank = -1; ///< -1 leaves it to the ranking.
  int workers = 1;    ///< How many it runs, until the job is scaled.
  int capacity = max_workers;
  int gpus_per_worker = 0;
  std::vector<int> gpus; ///< Sorted.
};

struct runner_hello {
  runner_offer offer;
  script_terms terms;
};

struct script_node {
  std::string name;
  std::string address;
  int workers = 0;
};

struct script_prepare {
  int64_t attempt = 0;
  int restarts = 0;
  int64_t silence_ms = 0;         ///< After which the job gives a runner up.
  std::vector<seat> seats;        ///< Of this runner's workers.
  std::vector<script_node> nodes; ///< By node rank, so the first is the master.
  bool is_full = false; ///< Each node has its `--node-rank`, and there is none for another.
};

struct script_ready {
  uint16_t master_port = 0;           ///< From the runner that has rank 0.
  std::vector<uint16_t> worker_ports; ///< One for each seat, if the back end needs them.
  std::string address;                ///< By which the other nodes of this attempt reach this one.
};

struct script_begin {
  std::string master_address;
  uint16_t master_port = 0;
  std::vector<std::string> worker_endpoints; ///< By rank, if the back end needs them.
};

struct script_began {
  std::vector<int> pids;
};

struct worker_vitals {
  int64_t quiet_ms = 0;  ///< Since its latest output, or its start.
  int64_t frozen_ms = 0; ///< For how long a signal has stopped it.
};

struct script_vitals {
  std::vector<worker_vitals> workers; ///< One for each seat.
};

struct script_failed {
  std::string headline;
  bool is_abandoned = false; ///< No worker failed: the launcher was killed, and the runner goes.
};

/// The workers get this signal, and SIGKILL after the grace period.
struct script_stop {
  int signal = 0;
  int killed_rank = -1; ///< It is stuck, and gets no grace.
};

/// Nothing of the attempt runs on this node any more.
struct script_ended {
  int failed_rank = -1; ///< The first here.
  std::string failure;
  std::map<int, std::string> recorded; ///< By rank: what PyTorch's `@record` has left.
};

/// A signal that a launcher has got, for all workers.
struct script_signal {
  int number = 0;
  bool ends = false;
  bool is_abandoned = false; ///< As in `script_failed`.
};

/// A line for the user, in either direction.
struct script_remark {
  std::string text;
};

struct script_output {
  std::vector<output_chunk> chunks;
};

/// The job has no more use for this runner.
struct script_over {
  job_state state = job_state::failed;
  std::string reason;
  bool bad_input = false;
  bool is_given_up = false; ///< Others may have its ranks by now, so its workers get no grace.
};

} // namespace troupe
