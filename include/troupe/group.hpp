#pragma once

#include "troupe/cluster.hpp"
#include "troupe/future.hpp"
#include "troupe/group_report.hpp"

// The driver's half of a worker group. Several threads may use one group at once.
// Bad options throw `input_error`, and a call at the wrong time `std::logic_error`.

namespace troupe {

namespace detail {
class graph_run;
class group_slot;
class process_group_state;
class remote_worker;
} // namespace detail

enum class placement {
  packed, ///< On as few nodes as possible.
  spread, ///< Evenly over the nodes that have room.
};

struct group_options {
  int workers = 1;
  double cpus = 1; ///< Reserved by each worker, as are the next two.
  double gpus = 0; ///< A fraction of one, or a whole number.
  std::map<std::string, double> resources{};
  placement place = placement::packed;
  /// Whether a worker sees only its own GPUs, and not all that the group has on its node.
  bool own_gpus_only = false;

  std::filesystem::path program{};           ///< By default this executable.
  std::optional<remote_call> worker_class{}; ///< Made in every worker, replacements too.
  std::optional<remote_call> init{};         ///< Run in every worker after that.

  /// How long to wait for resources.
  std::chrono::milliseconds placement_timeout = std::chrono::seconds(100);
  /// How long workers then have to start and to set themselves up.
  std::chrono::milliseconds start_timeout = std::chrono::minutes(10);
  /// Takes each line that a worker prints, on a thread of troupe's. It must not throw or use the
  /// group. By default the lines go to standard error.
  std::function<void(int rank, const std::string& line)> on_output{};

  /// Takes each report, one at a time and on a thread of troupe's, before its call ends. It may
  /// cancel a future, but cannot wait for its own group. What it throws fails the worker's call.
  std::function<void(const group_report&)> on_report{};
  /// The group's checkpoint after `start`, until a worker reports one.
  std::optional<group_checkpoint> resume_from{};
};

/// One process of a group. It stays valid when that has ended.
class worker_handle {
public:
  explicit worker_handle(std::shared_ptr<detail::remote_worker> worker)
      : worker_(std::move(worker)) {}

  int64_t id() const;
  int pid() const;
  std::string node() const;
  std::string address() const;
  std::vector<int> gpus() const; ///< As its node numbers them.
  worker_ranks ranks() const;    ///< In its group.

  /// How it ended, or nothing while it lives.
  std::optional<std::string> lost() const;

private:
  friend class detail::graph_run;
  friend class process_group;

  std::shared_ptr<detail::remote_worker> worker_;
};

/// Ranked workers, on which registered functions can be called. Each runs its calls one at a time,
/// in order. If one of a call's workers is known to be lost, the call fails and runs nowhere.
class callable_workers {
public:
  virtual ~callable_workers() = default;

  template <class Result = void, class... Arguments>
  results<Result> execute(const std::string& name, const Arguments&... arguments) const {
    return execute_async<Result>(name, arguments...).get();
  }

  template <class Result = void, class... Arguments>
  future<results<Result>> execute_async(const std::string& name,
                                        const Arguments&... arguments) const {
    return {submit(remote_call(name, arguments...), {}), true};
  }

  template <class Result = void, class... Arguments>
  Result execute_single(int rank, const std::string& name, const Arguments&... arguments) const {
    return execute_single_async<Result>(rank, name, arguments...).get();
  }

  template <class Result = void, class... Arguments>
  future<Result> execute_single_async(int rank, const std::string& name,
                                      const Arguments&... arguments) const {
    return {submit(remote_call(name, arguments...), rank), false};
  }

protected:
  virtual std::shared_ptr<detail::pending_call> submit(const remote_call& call,
                                                       std::optional<int> rank) const = 0;
};

/// Worker processes with reserved resources. They end with the group, and with the driver.
class worker_group final : public callable_workers {
public:
  static constexpr std::chrono::seconds default_grace = detail::default_grace;

  explicit worker_group(const cluster& where, group_options options = {});
  worker_group(const worker_group&) = delete;
  worker_group& operator=(const worker_group&) = delete;

  /// Shuts down, with the default grace.
  ~worker_group() override;

  /// Returns when all workers are set up. If it throws, nothing is left reserved: `remote_error`
  /// for a worker that failed, or `std::runtime_error` at a deadline.
  void start();

  /// Gives the workers `grace` to finish their calls and destroy their objects, then kills them.
  /// It does nothing if the group is not started, and the group can be started again.
  void shutdown(std::chrono::milliseconds grace = default_grace);

  bool started() const;
  int size() const;

  /// In the order of their ranks, lost ones too.
  std::vector<worker_handle> workers() const;

  // These two outlast failures and `shutdown`, until the next `start`.

  /// The latest value of each metric that this rank has reported.
  metric_map metrics(int rank = 0) const;
  /// The latest that any worker has reported.
  std::optional<group_checkpoint> checkpoint() const;

  /// Adds all or, if it throws as `start` does, none. All workers are then ranked anew.
  void add_workers(int count);

  /// Ends these workers as `shutdown` does, and ranks the others anew.
  void remove_workers(const std::vector<int>& ranks,
                      std::chrono::milliseconds grace = default_grace);

  /// Kills these workers unless they are lost, and sets up new ones in their place.
  void replace_workers(const std::vector<int>& ranks);

private:
  friend class executor;

  std::shared_ptr<detail::pending_call> submit(const remote_call& call,
                                               std::optional<int> rank) const override;

  std::unique_ptr<detail::group_slot> slot_;
};

struct process_group_options {
  /// `nccl`, `tcp` (or `gloo`) or `shared-memory`. By default NCCL if every worker has a GPU, else
  /// shared memory on one node and TCP on several.
  std::string backend{};
  /// Whether the ranks follow the list, and not the order of nodes, GPUs and age.
  bool in_list_order = false;
  /// For forming it, and then for each collective.
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
};

/// Lets workers, of one group or of several, use `this_worker::process_group()`.
///
/// Its members could get out of step, so it ends when one is lost, when a call throws or is
/// cancelled while it runs in one, and when a collective times out. Make a new one then: a
/// call on it starts nowhere, and fails with `remote_error`, or `std::logic_error` after
/// `shutdown`.
class process_group final : public callable_workers {
public:
  /// Returns when the workers are connected, and have RANK and its kin in their environment.
  /// A worker is in one process group at a time.
  explicit process_group(const std::vector<worker_handle>& workers,
                         const process_group_options& options = {});
  process_group(const process_group&) = delete;
  process_group& operator=(const process_group&) = delete;
  ~process_group() override;

  /// Interrupts any collective, and takes the variables back. The workers live on.
  void shutdown();

  /// Of each worker, in the order of the list.
  std::vector<worker_ranks> ranks() const;
  std::string backend() const;

  /// Why it has ended, or nothing while it works.
  std::optional<std::string> ended() const;

private:
  std::shared_ptr<detail::pending_call> submit(const remote_call& call,
                                               std::optional<int> rank) const override;

  std::shared_ptr<detail::process_group_state> world_;
};

} // namespace troupe
