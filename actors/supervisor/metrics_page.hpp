#pragma once

#include "actors/protocol/interfaces.hpp"
#include "net/http_server.hpp"

namespace troupe {

/// Answers a request for `/metrics` with the state of a supervisor in this process. It blocks for a
/// few seconds at most, and can change nothing.
http_response metrics_page(const http_request& request, caf::actor_system& system,
                           const supervisor_actor& supervisor);

} // namespace troupe
