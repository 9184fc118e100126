#pragma once

#include "actors/state/protocol.hpp"
#include "config/job_settings.hpp"
#include "net/comm/communicator.hpp"
#include "net/comm/link_check.hpp"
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

  /// Throws as `communicator::connect` does.
  void connect(const job_settings& job) const {
    constexpr std::chrono::milliseconds longest_trial = std::chrono::minutes(1);
    if (!order.link_check.empty())
      check_links(options, order.link_check, keys, aborted.get_token(),
                  std::min(job.step_timeout / 6, longest_trial));
    world->connect(keys);
  }
};

} // namespace troupe
