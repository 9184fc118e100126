#pragma once

#include "actors/protocol/basic_actor.hpp"
#include "actors/state/heartbeat.hpp"
#include "actors/state/world_coordinator.hpp"
#include "config/cluster_settings.hpp"

namespace troupe {

/// Serves the `world_coordinator` to the processes that have seats, and finds those that are lost.
class world_coordinator_actor final : public basic_actor<coordinator_actor> {
public:
  world_coordinator_actor(caf::actor_config& config, const cluster_settings& settings,
                          int beat_limit);

  behavior_type make_behavior() override;
  void on_exit() override { clients_.clear(); }

private:
  struct client {
    world_client_actor handle;
    heartbeat life;
  };

  /// The sender's number. It counts as heard.
  uint64_t note_sender();
  void beat();

  cluster_settings settings_;
  int beat_limit_;
  uint64_t last_client_ = 0;
  std::map<caf::actor_addr, uint64_t> numbers_;
  std::map<uint64_t, client> clients_;
  world_coordinator worlds_;
};

} // namespace troupe
