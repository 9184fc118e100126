#pragma once

#include "actors/client/reservation.hpp"
#include "actors/protocol/interfaces.hpp"

namespace troupe {

/// Asks the supervisor for a group whose news goes to this actor.
using group_opener = std::function<job_id(const caf::strong_actor_ptr& listener)>;

/// A reservation, with the actor that listens for it.
std::unique_ptr<reservation> reserve(caf::actor_system& system, const supervisor_actor& supervisor,
                                     reservation_callbacks tell, const group_opener& open);

} // namespace troupe
