#pragma once

#include "actors/client/reservation.hpp"
#include "actors/state/checkup.hpp"
#include "actors/state/script_protocol.hpp"
#include "actors/state/status.hpp"
#include "config/cluster_settings.hpp"
#include "config/python_program.hpp"
#include "config/setting.hpp"
#include "net/endpoint.hpp"

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

namespace troupe {

/// What to tell someone who follows a job. They run on the following thread.
struct job_observer {
  std::function<void(const std::string& json)>
      on_event; ///< A line of `events.jsonl`, but no `step`.
  std::function<void(const job_progress&)> on_progress; ///< About ten times a second.
  /// A supervisor that keeps state is gone, and following goes on when it is back.
  std::function<void(const std::string& why)> on_detached;
};

/// The caller has given up waiting for an answer.
class call_stopped : public std::runtime_error {
public:
  call_stopped() : std::runtime_error("interrupted before the supervisor had answered") {}
};

using output_sink = std::function<void(const output_chunk&)>;

/// Commands a supervisor. Calls block, and several threads may make them at once.
///
/// A request that makes no sense throws `input_error`; a job that has ended, a lost supervisor and
/// the like throw `std::runtime_error`.
class client {
public:
  /// Connects through the gate.
  client(const endpoint& supervisor, const cluster_settings& settings);
  ~client();

  /// Starts a job that writes to the absolute path `out`, which must not hold a run. With
  /// `new_folder`, it makes a new folder inside `out` instead. With `resume`, it goes on from the
  /// newest checkpoint there, if there is one.
  job_id submit(const setting_list& settings, const std::filesystem::path& out, bool new_folder,
                bool resume = false, const python_program& python = {});

  /// Has the cluster's agents run a script, with `gpus` reserved on each node.
  job_id launch(const script_terms& terms, const script_launch& launch, int gpus);

  /// The same, but it returns when the job has ended, and the job ends with this process.
  job_status launch_and_attend(const script_terms& terms, const script_launch& launch, int gpus,
                               const std::function<void(job_id)>& accepted,
                               const output_sink& print);

  /// For the job of a launched script.
  void signal(job_id job, const script_signal& signal);

  /// Hands over the output that a job still has, of one rank or with -1 of all. With `follow` it
  /// goes on until the job's end or `stop`.
  void read_logs(job_id job, int rank, bool follow, const output_sink& print,
                 const std::stop_token& stop);

  /// On `stop`, these three and `check_node` throw `call_stopped`.
  cluster_status status(const std::stop_token& stop = {});
  job_status status(job_id job, const std::stop_token& stop = {});
  /// Asks no job, so it is cheap.
  std::vector<job_id> running_jobs(const std::stop_token& stop = {});

  node_findings check_node(const node_checkup& order, const std::stop_token& stop);

  /// Whether both were welcomed by one cluster, which keeps its jobs through a restart.
  bool shares_state_with(const client& other) const;

  /// These return once the job has accepted the change.
  void scale(job_id job, int workers);
  void drain(job_id job, int rank);
  /// Kills a worker, for another to take its place. Only `anyway` risks finished steps.
  void replace(job_id job, int rank, bool anyway);

  /// Returns the folder of a new checkpoint, once that is on disk.
  std::filesystem::path checkpoint(job_id job);

  /// Returns when the job's workers are idle or killed, or at once if it had ended.
  job_status cancel(job_id job, bool checkpoint_first = false);

  /// Reports until the job has ended, or returns nothing on `stop`. With `replay` it begins with
  /// the job's latest events, so that a submitter misses none.
  std::optional<job_status> follow(job_id job, bool replay, const job_observer& observer,
                                   const std::stop_token& stop);

  /// Opens a worker group that has no workers yet. The result must not outlive this client.
  std::unique_ptr<reservation> book(const demand& needs, const layout& how,
                                    reservation_callbacks tell);

private:
  struct impl;
  std::unique_ptr<impl> impl_;
};

} // namespace troupe
