#pragma once

#include "net/endpoint.hpp"
#include "net/world/coordinator_link.hpp"

namespace troupe {

/// The link to the coordinator of worlds at `supervisor`, connected anew if it was lost. Throws
/// `gate_error` or `input_error`.
coordinator_link& coordinator_at(const endpoint& supervisor);

} // namespace troupe
