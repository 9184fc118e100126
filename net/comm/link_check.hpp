#pragma once

#include "net/comm/communicator.hpp"

#include <chrono>
#include <stop_token>

namespace troupe {

/// Finds out whose links are at fault, for a back end whose errors name no peer.
///
/// The ranks form units, such as nodes, and `unit_starts` has the first rank of each. Every unit
/// tries a collective by itself, and one with each of its two neighbours in a ring. A try fails on
/// an error, or after `patience`. A unit with bad links fails with both neighbours, and they only
/// with it.
///
/// All members call this before they connect. If a try has failed, it throws the same
/// `communication_error` on all of them, whose suspect is in the unit that fared worst.
void check_links(const communicator_options& own, const std::vector<int>& unit_starts,
                 const std::shared_ptr<rendezvous>& keys, const std::stop_token& aborted,
                 std::chrono::milliseconds patience);

} // namespace troupe
