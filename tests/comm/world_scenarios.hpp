#pragma once

#include "net/world/member.hpp"

namespace troupe::testing {

/// What one process of the conformance suite has to work with among named worlds.
struct world_stage {
  int process = 0;
  detail::member_options options;
  std::function<void(const std::string&)> report;
};

/// Plays this process's part in the scenario `name`. Throws on a wrong result.
void play(const std::string& name, const world_stage& on);

} // namespace troupe::testing
