#pragma once

#include "cli/launch/node_address.hpp"
#include "cli/launch/runner_plan.hpp"

namespace troupe {

using variables = std::map<std::string, std::string>;

/// What differs from one attempt to the next.
struct attempt_facts {
  script_prepare ranks;
  node_address here;
  script_begin ports;
};

/// What a worker gets on top of this process's environment.
variables script_environment(const runner_plan& plan, const attempt_facts& attempt,
                             const seat& place, const std::filesystem::path& logs);

/// What stands before each line of a worker's under `--tee`.
std::string tee_prefix(const runner_plan& plan, const seat& place);

} // namespace troupe
