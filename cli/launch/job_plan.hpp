#pragma once

#include "actors/state/script_protocol.hpp"
#include "cli/cluster/slurm.hpp"
#include "cli/session/command.hpp"
#include "config/cluster_settings.hpp"
#include "net/endpoint.hpp"

#include <filesystem>
#include <set>

namespace troupe {

/// What `launch` was asked for that holds for all nodes, and how this process finds the others.
struct job_plan {
  enum class way {
    alone,
    endpoint, ///< Started on each node; `meeting` is where one of them hosts the supervisor.
    slurm,
    submit, ///< To the supervisor at `meeting`.
    agent,  ///< An agent has started this process, as a runner of `job`.
  };

  way how = way::alone;
  script_terms terms;
  cluster_settings settings;
  endpoint meeting;
  std::filesystem::path meeting_file; ///< If set, that is where they learn `meeting`.
  bool is_static = false;             ///< Then `meeting` is also meant for the script's store.
  std::optional<bool> hosts;          ///< Unless set, whoever can listen at `meeting` does.
  std::optional<slurm_task> task;
  job_id job = 0;
  runner_offer offer;       ///< Who and where this node is; an empty address is found out later.
  uint16_t master_port = 0; ///< 0 for a free one in each attempt.

  std::string signal_names = "SIGTERM,SIGINT,SIGHUP,SIGQUIT";
  std::set<int> ending_signals;

  std::chrono::milliseconds grace() const { return std::chrono::milliseconds(terms.grace_ms); }

  /// Past the grace period, only a reader that has stalled can be holding the launcher up.
  std::chrono::milliseconds longest_ending() const { return grace() + std::chrono::seconds(5); }
};

/// Throws `input_error`. In a console, which has its cluster, it leaves `meeting` empty.
job_plan plan_job(const invocation& given, bool in_console);

} // namespace troupe
