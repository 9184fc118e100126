#include "actors/supervisor/world_coordinator_actor.hpp"

#include "base/text.hpp"

namespace troupe {

world_coordinator_actor::world_coordinator_actor(caf::actor_config& config,
                                                 const cluster_settings& settings, int beat_limit)
    : basic_actor(config), settings_(settings), beat_limit_(beat_limit),
      worlds_(links_of(settings), [this](uint64_t to, const to_member& news) {
        std::visit([&](const auto& message) { send(clients_.at(to).handle, message); }, news);
      }) {
  set_down_handler([this](const caf::down_msg& down) {
    if (const auto gone = numbers_.extract(down.source)) {
      worlds_.lose(gone.mapped(), "has died or lost its connection");
      clients_.erase(gone.mapped());
    }
  });
}

world_coordinator_actor::behavior_type world_coordinator_actor::make_behavior() {
  beat();
  return handlers<world_join, world_fenced, world_leave, world_release, world_key, world_fence>(
      [this](const auto& message) { worlds_.on(note_sender(), message); },
      [this](const pong&) { note_sender(); });
}

uint64_t world_coordinator_actor::note_sender() {
  const auto sender = sender_as<world_client_actor>();
  auto& number = numbers_[sender.address()];
  if (number == 0) {
    number = ++last_client_;
    clients_[number].handle = sender;
    monitor(sender);
  }
  clients_.at(number).life.heard();
  return number;
}

void world_coordinator_actor::beat() {
  for (auto& [number, each] : clients_) {
    if (each.life.beat(beat_limit_))
      send(each.handle, ping{});
    else
      worlds_.lose(number, "was silent for " + format_duration(settings_.connection_timeout));
  }
  later(settings_.heartbeat_interval, [this] { beat(); });
}

} // namespace troupe
