#pragma once

#include "actors/state/ranking.hpp"
#include "bin/launch/plan.hpp"

namespace troupe {

/// What differs from one attempt to the next.
struct attempt_facts {
  int restarts = 0;
  uint16_t master_port = 0;
  std::vector<uint16_t> worker_ports; ///< By rank, as many as `ports_for_workers` says.
};

int ports_for_workers(const launch_plan& plan);

/// What a worker gets on top of this process's environment.
std::map<std::string, std::string> script_environment(const launch_plan& plan,
                                                      const attempt_facts& attempt,
                                                      const seat& place,
                                                      const std::filesystem::path& logs);

/// What stands before each line of a worker's under `--tee`.
std::string tee_prefix(const launch_plan& plan, const seat& place);

} // namespace troupe
