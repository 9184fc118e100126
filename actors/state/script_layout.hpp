#pragma once

#include "actors/state/script_protocol.hpp"

#include <optional>

// Which runners of a launched script take part in an attempt, and with which ranks. Pure.

namespace troupe {

/// Runners are numbered as they join.
using runner_id = int64_t;
using runner_offers = std::map<runner_id, runner_offer>;

/// How many workers each runner that takes part has.
using script_layout = std::map<runner_id, int>;

/// How many nodes the job would like. `workers` is what it has been scaled to.
int nodes_wanted(const runner_offers& offers, const script_terms& terms,
                 std::optional<int> workers);

/// Those that joined first take part. `workers` are dealt in turns, as far as there is room.
script_layout lay_out(const runner_offers& offers, const script_terms& terms,
                      std::optional<int> workers);

/// Each runner's order to prepare, but for its `attempt` and `restarts`.
std::map<runner_id, script_prepare> seat_runners(const runner_offers& offers,
                                                 const script_layout& layout);

} // namespace troupe
