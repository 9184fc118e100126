#pragma once

#include "troupe/group.hpp"

namespace troupe {

enum class failure_policy {
  restart_all,    ///< Every worker is killed and replaced.
  replace_failed, ///< Survivors keep their state, and run the shutdown hook.
};

struct executor_options {
  group_options group{};
  /// Made over all workers before the start hook, unless this is empty.
  std::optional<process_group_options> process_group = process_group_options{};
  std::optional<remote_call> on_start{};    ///< Run in all workers, after each failure too.
  std::optional<remote_call> on_shutdown{}; ///< Run in those that have run the start hook.

  failure_policy on_failure = failure_policy::restart_all;
  /// How many failures are mended between `start` and `shutdown`. Workers that are lost together
  /// are one failure.
  int max_failures = 3;
  /// How long a worker has to leave a call that is given up, and to run the shutdown hook.
  std::chrono::milliseconds grace = worker_group::default_grace;
};

/// Runs functions on all workers of a group, and again if a worker is lost. One thread uses it.
/// A function that runs again finds the last reported state in `this_worker::checkpoint()`.
///
/// An exception from a function or a hook is no such failure: it is passed on as `remote_error`.
/// With one failure too many, the executor shuts down and throws `worker_lost`.
class executor {
public:
  explicit executor(const cluster& where, executor_options options = {});
  executor(const executor&) = delete;
  executor& operator=(const executor&) = delete;

  /// Shuts down, and prints what that would throw.
  ~executor();

  /// Starts the group, makes the process group and runs the start hook.
  void start();

  template <class Result = void, class... Arguments>
  results<Result> execute(const std::string& name, const Arguments&... arguments) {
    return future<results<Result>>(perform(remote_call(name, arguments...)), true).get();
  }

  /// Runs the shutdown hook and ends the workers, also if the hook throws.
  void shutdown();

  /// `start`, `execute` and `shutdown` in one.
  template <class Result = void, class... Arguments>
  results<Result> run(const std::string& name, const Arguments&... arguments) {
    return future<results<Result>>(perform_once(remote_call(name, arguments...)), true).get();
  }

  /// Since the last `start`.
  int failures() const;
  const worker_group& group() const;

private:
  struct impl;

  std::shared_ptr<detail::pending_call> perform(const remote_call& call);
  std::shared_ptr<detail::pending_call> perform_once(const remote_call& call);

  std::unique_ptr<impl> impl_;
};

} // namespace troupe
