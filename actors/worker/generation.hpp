#pragma once

#include "actors/state/protocol.hpp"
#include "net/comm/communicator.hpp"
#include "net/comm/remote_keys.hpp"

namespace troupe {

/// What a worker's actor and its compute thread share of one generation.
struct generation {
  form_order order;
  int threads = 1;
  communicator_options options; ///< Of `world`.
  std::shared_ptr<communicator> world;
  std::shared_ptr<remote_keys> keys;
  std::stop_source aborted;
};

} // namespace troupe
