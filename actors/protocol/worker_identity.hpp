#pragma once

#include "actors/state/status.hpp"

#include <string>
#include <vector>

namespace troupe {

/// The variable through which an agent tells a worker who it is.
inline constexpr const char* worker_variable = "TROUPE_WORKER";

/// The same for the runner of a launched script.
inline constexpr const char* runner_variable = "TROUPE_RUNNER";

struct worker_identity {
  std::string supervisor; ///< HOST:PORT
  std::string cluster;
  worker_id worker = 0;
  std::string node;
  std::string address;
  std::vector<int> gpus;   ///< Those that it sees, in the order of CUDA's device indices.
  std::string cuda_module; ///< Empty for a worker that trains on the CPU.
  job_id group = 0;        ///< The worker group that it serves, if it does not serve jobs.
};

std::string to_text(const worker_identity& identity);

/// Throws `input_error` if this process was not started by an agent.
worker_identity own_identity(const char* variable = worker_variable);

} // namespace troupe
