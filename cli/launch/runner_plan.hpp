#pragma once

#include "cli/launch/job_plan.hpp"

#include <array>
#include <filesystem>

namespace troupe {

/// Where one of a worker's two streams goes.
struct stream_route {
  bool to_file = false;
  bool shown = true; ///< With a prefix, if it goes to a file too.
};

/// What `--redirects` or `--tee` names: 1 stands for stdout, and 2 for stderr.
struct stream_choice {
  int64_t for_all = 0;
  std::map<int64_t, int64_t> by_rank;
};

/// What `launch` was asked to run on a node, checked.
struct runner_plan {
  job_plan job;
  std::vector<std::string> command;         ///< Its first word is a path.
  std::vector<std::string> waiting_command; ///< With `--standby` or `--init-method`.
  bool standby = false;
  std::string init_method; ///< `env` or `tcp`; empty if the script makes its own process group.
  std::string role = "default";

  std::optional<int> gpus_per_worker;
  bool own_gpus_only = false;
  std::map<int, std::string> gpu_ids;
  bool virtual_local_rank = false;

  stream_choice redirected;
  stream_choice teed;
  std::set<int64_t> shown_ranks;                      ///< Empty for all.
  std::array<std::vector<std::string>, 2> duplicated; ///< Texts to look for, by stream.
  bool prints_events = false;

  /// Stream 0 is stdout.
  stream_route route_of(int local_rank, size_t stream) const;
};

/// Reads the flags, and looks at nothing on this machine. Throws `input_error`, as do the next.
runner_plan plan_runner(const invocation& given, job_plan job);

/// How many GPUs a cluster is to reserve on each node.
int gpus_to_reserve(const invocation& given, const runner_plan& plan);

/// Finds the interpreter, the script and the GPUs, and fills in what the node offers.
void fit_to_this_node(const invocation& given, runner_plan& plan);

} // namespace troupe
