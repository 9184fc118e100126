#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

namespace detail {
class cluster_link;
}

struct cluster_options {
  /// HOST:PORT. It wins over the address in `config_file`, and that over `TROUPE_SUPERVISOR`.
  std::string supervisor{};
  std::filesystem::path config_file{};

  /// What this machine offers if no supervisor is named. What is not given is probed.
  std::optional<double> cpus{};
  std::optional<std::vector<int>> gpus{};
  std::map<std::string, double> resources{};
};

struct node_info {
  std::string name;
  std::string address;
  double cpus = 0;
  double free_cpus = 0;
  std::vector<int> gpus;
  double free_gpus = 0;
  std::map<std::string, double> resources;
  std::map<std::string, double> free_resources;
};

struct job_options {
  std::filesystem::path file{}; ///< A job file, if any.
  /// Such as `{"job.steps", "100"}`; they win over the file. `job.program` is this executable
  /// unless it is set, and the built-in worker if it is empty.
  std::map<std::string, std::string> settings{};
  std::filesystem::path out{}; ///< By default a new folder in `runs/`.
  bool resume = false;         ///< Whether to go on from the newest checkpoint in `out`.
};

struct job_info {
  /// starting, training, regrouping, paused or stopping; then completed, cancelled or failed.
  std::string state;
  bool ended = false;
  std::string reason; ///< Why it waits, or why it ended.
  std::filesystem::path out;
  int64_t step = 0;
  int64_t total_steps = 0; ///< 0 if that is not known.
  double loss = 0;         ///< Of the latest step.
  int64_t generation = 0;
  std::vector<int> pids; ///< Of the workers that train, in the order of their ranks.
};

/// A training job. Its calls block, and several threads may make them at once.
/// On a named cluster, the job goes on when its handle and its driver are gone.
class job_handle {
public:
  /// Takes a line of `events.jsonl` other than a `step`.
  using event_sink = std::function<void(const std::string& json)>;

  int64_t id() const { return id_; }
  job_info status() const;

  /// Returns when the job has completed or been cancelled. If it fails, this throws the reason: as
  /// an `input_error` if that lies in its settings or data, else as a `std::runtime_error`.
  job_info wait(const event_sink& on_event = {}) const;

  /// The same, but it returns nothing if the job still runs after `timeout`.
  std::optional<job_info> wait_for(std::chrono::milliseconds timeout) const;

  void scale(int workers) const;

  /// Returns the folder of a new checkpoint, once that is on disk.
  std::filesystem::path checkpoint() const;

  /// Returns when the job's workers are idle or killed.
  job_info cancel() const;

private:
  friend class cluster;
  job_handle(std::shared_ptr<detail::cluster_link> link, int64_t id);

  std::shared_ptr<detail::cluster_link> link_;
  int64_t id_;
};

/// A driver's connection to the cluster that is named, or else to one that this process hosts.
///
/// Copies, job handles and worker groups share the connection. When the last of them is destroyed,
/// a hosted cluster takes a checkpoint of each running job, cancels it and ends.
class cluster {
public:
  /// Throws `input_error` for bad options, and `std::runtime_error` if nobody answers.
  explicit cluster(const cluster_options& options = {});

  /// The supervisor's HOST:PORT.
  std::string address() const;
  bool is_hosted() const;
  std::vector<node_info> nodes() const;

  /// Starts a training job. Throws `input_error` for bad settings.
  job_handle submit(const job_options& job) const;

private:
  friend class worker_group;
  friend class process_group;

  std::shared_ptr<detail::cluster_link> link_;
};

} // namespace troupe
