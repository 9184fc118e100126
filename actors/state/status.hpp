#pragma once

#include "base/step_meter.hpp"
#include "config/job_settings.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace troupe {

/// Jobs and worker groups are numbered together.
using job_id = int64_t;
using worker_id = int64_t;

/// A floating-point number as its bits, since CAF garbles infinity, NaN and denormals.
struct real {
  uint64_t bits = 0;

  static real of(double value) { return {std::bit_cast<uint64_t>(value)}; }
  double value() const { return std::bit_cast<double>(bits); }
};

enum class job_state {
  starting,
  training,
  regrouping,
  paused,
  stopping,
  completed,
  cancelled,
  failed
};

/// The state's name in `status` and in events.
inline const char* name_of(job_state state) {
  constexpr const char* names[] = {"starting", "training",  "regrouping", "paused",
                                   "stopping", "completed", "cancelled",  "failed"};
  return names[static_cast<int>(state)];
}

inline bool has_ended(job_state state) {
  return state >= job_state::completed;
}

/// How a worker has come to be gone.
enum class loss_kind {
  other,
  exited, ///< By itself, or it could not be started.
  with_its_node,
};

enum class member_state {
  starting,
  preparing,
  ready,
  forming,
  training,
  parking,
  silent,
  leaving,
  // Of launched scripts and groups.
  running,
  stopping,
  ended,
  lost,
  frozen
};

inline const char* name_of(member_state state) {
  constexpr const char* names[] = {"starting", "preparing", "ready",   "forming", "training",
                                   "parking",  "silent",    "leaving", "running", "stopping",
                                   "ended",    "lost",      "frozen"};
  return names[static_cast<int>(state)];
}

/// How a rank's steps go.
struct rank_vitals {
  int64_t step = 0;
  activity doing = activity::unknown;
  real data_seconds; ///< The mean of its latest steps, as are the next two; 0 before the first.
  real compute_seconds;
  real waiting_seconds;
  int64_t resident_bytes = 0;
  int64_t device_bytes = 0;
  real slowdown; ///< If it is persistently slower: its own work's time over the median's; else 0.
};

/// One worker of a job. The ranks are -1 while it is not in a generation.
struct member_status {
  worker_id worker = 0;
  int pid = 0; ///< 0 until the process has reported.
  std::string node;
  member_state state = member_state::starting;
  int rank = -1;
  int node_rank = -1;
  int local_rank = -1;
  int local_world_size = 0;
  std::vector<int> gpus; ///< The worker's own.
  rank_vitals vitals;
  int part = -1; ///< Of a split model: its tensor rank, or its tower's place in `job.towers`.
  int64_t quiet_ms = -1; ///< Of a launched script: since its latest output, or its start.
};

/// How far a job has come.
struct job_progress {
  int64_t step = 0;
  int64_t total_steps = 0;   ///< 0 until a worker has seen the data.
  int64_t skipped_steps = 0; ///< For a loss or a gradient that was not finite.
  real loss;                 ///< Of the latest step.
  real samples_per_second;   ///< Over the last few seconds; 0 if not known, as is the next.
  real steps_per_second;
};

/// A line of `events.jsonl`.
struct job_event {
  int64_t number = 0;
  std::string json;
};

/// A number that user code has reported.
struct scalar {
  std::string name;
  real value;
};

/// A pause of a job, after which it trained on.
struct membership_change {
  real time; ///< In Unix seconds.
  int64_t generation = 0;
  int64_t step = 0;
  int world_size = 0;
  std::string cause;
  real cost_ms; ///< The regroup, and any stall that led to it.
};

/// The mean loss of some steps, of which this is the last.
struct loss_point {
  int64_t step = 0;
  real loss;
};

/// What a job has been through, since it first trained under this supervisor.
struct job_history {
  real elapsed_seconds;
  real useful_seconds;  ///< Spent on steps that were neither undone, skipped nor lost.
  real stalled_seconds; ///< Since it last moved, if that is unusually long ago; else 0.
  int64_t regroups = 0;
  int64_t lost_workers = 0;
  int64_t checkpoint_step = -1;           ///< Of the newest that it has written or read.
  std::vector<membership_change> changes; ///< The latest, oldest first.
  std::vector<loss_point> losses;         ///< The whole curve, thinned out.
  std::vector<scalar> scalars;            ///< The latest value of each.
};

/// A node on which the user has started `launch`. It belongs to that job, and not to the cluster.
struct launcher_status {
  std::string node;
  std::string address;
  int workers = 0;
};

struct job_status {
  job_id id = 0;
  std::string model;
  std::string out;
  job_state state = job_state::starting;
  std::string reason;     ///< Why it waits, what it lacks, or why it ended.
  bool bad_input = false; ///< It failed on its settings or data, before any training.
  int64_t generation = 0;
  std::string backend;
  int wanted_workers = 0;
  int world_size = 0;
  job_progress progress;
  std::vector<member_status> members; ///< In the order of their ranks, the unranked last.
  bool is_script = false;             ///< Then it has no steps, and its generations are attempts.
  int restarts = 0;                   ///< That a script's failures have used up.
  job_history history;
  std::vector<launcher_status> launchers;
};

/// "steps 5 to 9 are lost", for those after `saved` up to `reached`; empty if there are none.
inline std::string lost_steps_text(int64_t saved, int64_t reached) {
  const auto first = std::max<int64_t>(saved, 0) + 1;
  return first > reached ? ""
         : first == reached
             ? "step " + std::to_string(first) + " is lost"
             : "steps " + std::to_string(first) + " to " + std::to_string(reached) + " are lost";
}

/// The same for a job that has ended.
inline std::string unsaved_steps(const job_status& job) {
  const bool cut_short = job.state == job_state::cancelled || job.state == job_state::failed;
  return cut_short ? lost_steps_text(job.history.checkpoint_step, job.progress.step) : "";
}

struct node_status {
  std::string name;
  std::string address;
  bool silent = false;
  milli cpus = 0;
  milli free_cpus = 0;
  std::vector<int> gpus;
  milli free_gpus = 0;
  std::map<std::string, milli> resources;
  int busy_workers = 0;
  std::vector<int> idle_pids; ///< Of the workers that are warm for the next job.
  std::map<std::string, milli> free_resources;
  std::vector<int> failed_gpus; ///< Those of `gpus` that get no more workers.
};

struct group_status {
  job_id id = 0;
  std::string program;
  std::string driver; ///< Its pid and host, in words.
  std::string reason; ///< What it lacks, while it waits for workers.
  int wanted_workers = 0;
  milli cpus = 0; ///< Reserved by each worker, as are the next two.
  milli gpus = 0;
  std::map<std::string, milli> resources;
  std::vector<member_status> members; ///< Their states are starting, running and lost.
};

struct cluster_status {
  std::string supervisor; ///< HOST:PORT
  std::vector<node_status> nodes;
  std::vector<job_status> jobs;
  std::vector<group_status> groups;
  std::string metrics; ///< The HOST:PORT that serves them, if any does.
};

} // namespace troupe
