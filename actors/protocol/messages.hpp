#pragma once

#include "actors/state/checkup.hpp"
#include "actors/state/membership_record.hpp"
#include "actors/state/part_collector.hpp"
#include "actors/state/pool.hpp"
#include "actors/state/protocol.hpp"
#include "actors/state/python_staging.hpp"
#include "actors/state/script_protocol.hpp"
#include "actors/state/status.hpp"
#include "base/trace_span.hpp"
#include "config/cluster_settings.hpp"
#include "config/python_program.hpp"
#include "config/setting.hpp"
#include "net/comm/gpu_fault.hpp"
#include "net/comm/world_messages.hpp"

#include <caf/actor_control_block.hpp>

#include <functional>
#include <string>
#include <vector>

// Every message between actors. A new one also goes into the list in interfaces.hpp.

namespace troupe {

/// Raise it with any change to a message, here or in actors/state/.
inline constexpr int protocol_version = 5;

/// The most bytes of a file or a log in one message; more would hold up heartbeats.
inline constexpr size_t chunk_bytes = size_t{1} << 20U;

/// Work that an actor's own process hands it, from a timer or another thread.
struct local_task {
  std::function<void()> run;
};

// Anyone and the supervisor. The first two never change, so that any two versions can meet.

struct greeting {
  int protocol = protocol_version;
};

struct greeting_reply {
  int protocol = protocol_version;
  std::string cluster;  ///< Random; a restart keeps it only with `--state`.
  bool durable = false; ///< Whether it keeps state, so that waiting for its return makes sense.
};

struct ping {
  bool unused = false;
};

struct pong {
  worker_id worker = 0;     ///< 0 from an agent.
  int64_t free_memory = -1; ///< An agent's, in bytes.
};

/// The agent or worker that says this must leave without costing any job its state.
struct leaving {
  worker_id worker = 0;
};

/// The supervisor will have nothing more to do with the receiver.
struct dismissal {
  std::string why;
};

// Agents and the supervisor.

struct worker_output {
  worker_id worker = 0;
  std::string text;
  bool flushed = false; ///< Whether this answers a request to flush.
};

struct output_taken {
  worker_id worker = 0;
  bool flush =
      false; ///< Asks for all that the worker has printed, and for an answer if that is nothing.
};

struct worker_exit {
  worker_id worker = 0;
  std::string cause;
  bool by_itself = false; ///< It exited, or could not be started.
};

struct agent_hello {
  node_offer offer;
  bool may_rename = false;
  std::vector<worker_id> workers;
  std::vector<worker_exit> exits; ///< The latest, which may not have arrived.
};

struct agent_welcome {
  std::string name;
};

struct start_worker {
  worker_id worker = 0;
  worker_kind kind;
  script_launch launch;  ///< If it has words, the process is a script's runner.
  python_program python; ///< Without its sources.
  job_id job = 0;
};

struct kill_worker {
  worker_id worker = 0;
};

struct open_data {
  job_id job = 0;
  std::string program;
  data_settings files;
  std::string python_folder; ///< If it is set, `program` is the interpreter of a Python job.
};

struct data_opened {
  job_id job = 0;
  data_settings decoded;
  std::string error;
  std::string summary; ///< For the user; empty if the files do not fit each other.
};

struct close_data {
  job_id job = 0;
};

// Workers and the supervisor.

struct worker_hello {
  worker_id worker = 0;
  int pid = 0;
  std::string node;
  std::string address;
  std::vector<int> gpus; ///< All that it can see.
  uint16_t port = 0;     ///< Where a group's worker waits for its driver.
};

/// A worker can no longer use its GPU, and waits to be killed. Its job is told the same.
struct gpu_spoilt {
  worker_id worker = 0;
  int gpu = 0; ///< As its node numbers them.
  int64_t step = no_step;
  gpu_fault fault;
};

// Jobs and the supervisor.

struct workers_wanted {
  job_id job = 0;
  int64_t total = 0;
  int size = 0; ///< How many the user wants it to have; 0 once it is ending.
  std::vector<std::string> trained_columns; ///< For `data_settings`, from the job's checkpoint.
};

/// What a job's workers have been seen to need.
struct memory_measured {
  job_id job = 0;
  int64_t bytes = 0;
};

/// Workers that had to leave took steps with them. The agents that are leaving are told too.
struct steps_lost {
  std::string message;
};

/// Asks a job to start so many workers more, and then to let those go that are worst placed.
struct move_workers {
  int count = 0;
};

struct worker_returned {
  worker_id worker = 0;
};

struct worker_evicted {
  worker_id worker = 0;
  bool replace = false;
  std::string node_fault;
  std::string gpu_fault;
};

struct job_ended {
  job_id job = 0;
};

struct worker_granted {
  lease terms;
};

struct workers_lacking {
  std::string reason;
  bool for_good = false; ///< It has none, and every GPU that it could have has failed.
};

/// For the job's user.
struct job_notice {
  std::string message;
  bool once = false; ///< For what many workers would say.
};

/// What the job's files were taken for.
struct data_described {
  std::string summary;
};

struct worker_online {
  worker_id worker = 0;
  int pid = 0;
  caf::strong_actor_ptr handle;
  data_settings decoded;
  uint16_t port = 0; ///< As in `worker_hello`.
};

struct worker_news {
  enum class kind { silent, heard, gone, unfit, must_leave, may_leave };

  worker_id worker = 0;
  kind what = kind::gone;
  std::string detail;
  loss_kind loss = loss_kind::other; ///< If it is gone.
};

// Jobs and their workers.

struct prepare_order {
  job_id job = 0;
  setting_list settings;
  data_settings decoded;
  int full_size = 1;
  int device = -1;
  milli cpus = 0;
  milli node_cpus = 0;
  python_program python;
  std::string out;
  std::string owner; ///< If it is set, the worker first checks that `job.checkpoints` names that.
};

/// A step that is to become an event.
struct step_record {
  int64_t step = 0;
  int64_t generation = 0;
  int world_size = 0;
  real loss;
  real time;
  std::vector<scalar> scalars;
};

struct step_batch {
  worker_id worker = 0;
  int64_t generation = 0;
  job_progress progress;
  std::vector<step_record> records;
  bool starved = false;             ///< The worker waits for its stream, which has no deadline.
  real useful_seconds;              ///< In this generation.
  std::vector<scalar> last_scalars; ///< Once it has finished: those that no record has.
};

struct rank_report {
  worker_id worker = 0;
  rank_vitals vitals;
  pace doing;
  int64_t anonymous_bytes = 0;
};

struct step_trace {
  int rank = 0;
  std::vector<trace_span> spans;
};

struct steps_taken {
  int64_t logged_step = 0;
};

struct score {
  bool exists = false;
  real loss;
  bool has_accuracy = false;
  real accuracy;
};

struct worker_report {
  member_report state;
  step_batch steps; ///< From every member at rest, since rank 0 can die with steps untold.
  score held_out;
};

/// A rendezvous key: put by a worker, and passed on to those that want it.
struct key_value {
  worker_id worker = 0;
  int64_t generation = 0;
  std::string key;
  std::string value;
};

struct key_wanted {
  worker_id worker = 0;
  int64_t generation = 0;
  std::string key;
};

// Files, in the order in which their messages go. `part_offer` is in part_collector.hpp.

/// A worker could not copy its state for a checkpoint.
struct export_failed {
  worker_id worker = 0;
  save_id id;
  std::string why;
};

/// Has a worker send a part that it has offered; or, with a `prefix`, store that by itself.
struct part_order {
  int64_t parcel = 0;
  int64_t attempt = 0;
  uint64_t header_bytes = 0;
  std::string prefix;
};

/// From a worker, bytes for an attempt; to one, those that it has asked for.
struct file_chunk {
  worker_id worker = 0;
  int64_t attempt = 0;
  uint64_t offset = 0;
  std::string bytes;
};

struct chunk_taken {
  int64_t attempt = 0;
};

struct piece_stored {
  worker_id worker = 0;
  int64_t attempt = 0;
  file_piece piece;
  std::string error;
};

struct part_done {
  int64_t parcel = 0;
  bool stored = false;
};

/// Asks for the newest sound checkpoint.
struct checkpoint_wanted {
  worker_id worker = 0;
};

/// With a `prefix`, the worker reads the pieces by itself. Otherwise it asks for chunks.
struct checkpoint_found {
  int64_t step = 0;
  uint64_t bytes = 0;
  std::string prefix;
  std::vector<file_piece> pieces;
};

struct chunk_wanted {
  worker_id worker = 0;
  int64_t step = 0;
  byte_range place;
};

/// A worker has read a piece by itself, or has found it damaged.
struct piece_loaded {
  worker_id worker = 0;
  std::string prefix;
  uint64_t offset = 0;
  std::string damage;
};

// A Python job and its workers. `newcomers` is in python_staging.hpp.

/// Where in its script the job is: from a holder, and passed on to those that have asked.
struct briefing {
  std::string bytes; ///< Empty if nobody holds the state.
};

/// What a script has logged, or an evaluation before the last step has found.
struct scalars_logged {
  int64_t step = 0;
  std::vector<scalar> values;
  score held_out;
};

/// From a generation's slowest member, when its speed has changed how batches are dealt.
struct speed_news {
  worker_id worker = 0;
  int64_t generation = 0;
  bool shares_are_even = false;
  bool is_burden = false; ///< The others would be faster without it.
  real slowdown;
  real share;
};

/// For the worker's log, and for whoever follows the job.
struct python_traceback {
  worker_id worker = 0;
  std::string text;
};

// The drivers of worker groups and the supervisor.

struct group_request {
  demand needs;
  layout how;
  std::string driver_name;
  caf::strong_actor_ptr driver; ///< The group ends with this actor.
};

struct group_changed {
  int64_t request = 0;
  std::vector<lease> granted;
};

struct group_ranked {
  job_id group = 0;
  std::vector<seat> seats;
};

// Members of worlds and the supervisor. The rest of their messages are in world_messages.hpp.

struct coordinator_query {
  bool unused = false;
};

struct coordinator_found {
  caf::strong_actor_ptr handle;
  int64_t silence_ms = 0; ///< After which it gives a member up.
};

/// Workers tell of their bytes once a second, so no link is given less than four.
inline link_settings links_of(const cluster_settings& cluster) {
  return {cluster.encrypts, std::max<int64_t>(cluster.connection_timeout.count(), 4000)};
}

// Clients.

/// Why a request was not carried out; all is well if `message` is empty.
struct refusal {
  std::string message;
  bool bad_input = false;
};

struct submission {
  setting_list settings;
  std::string out;
  bool new_folder = false;
  bool resume = false;
  python_program python;
};

/// Submits a script; or, with no words to launch, finds or makes the job with this run id.
struct script_request {
  script_terms terms;
  script_launch launch;
  int gpus = 0;                ///< Reserved on each node.
  caf::strong_actor_ptr owner; ///< It reads the logs and gets the result. The job ends with it.
};

struct job_query {
  job_id job = 0;
};

struct job_found {
  refusal refused;
  job_id job = 0;
  caf::strong_actor_ptr handle;
};

struct cluster_query {
  bool unused = false;
};

struct cluster_found {
  std::vector<node_status> nodes;
  std::map<job_id, caf::strong_actor_ptr> jobs;
  std::vector<group_status> groups;
  std::vector<job_id> running; ///< The jobs that have not ended.
  std::string metrics;
};

struct job_command {
  enum class kind {
    status,
    scale,
    drain,
    checkpoint,
    cancel,
    checkpoint_and_cancel,
    replace,
    replace_anyway
  };

  kind what = kind::status;
  int number = 0;
};

struct job_answer {
  refusal refused;
  job_status status;
  std::string path; ///< Of the checkpoint that was asked for.
};

/// Answered by `job_event`s and `job_progress`, and at the end by a `job_answer`.
struct follow_job {
  int64_t after = 0; ///< The last event that the follower has; -1 for none but those to come.
};

/// Answered by `logs_found`s, each of which a follower acknowledges.
struct read_logs {
  int rank = -1; ///< -1 for all.
  bool follow = false;
};

struct logs_found {
  std::vector<output_chunk> chunks;
  bool last = false;
};

struct logs_taken {
  bool unused = false;
};

} // namespace troupe
