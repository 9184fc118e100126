#pragma once

#include "actors/protocol/interfaces.hpp"
#include "config/cluster_settings.hpp"
#include "net/gate.hpp"

#include <caf/actor_system_config.hpp>

namespace troupe {

/// A connection to a supervisor.
struct contact {
  supervisor_actor supervisor;
  greeting_reply welcome;
  std::string local_address;
  uint16_t port = 0;

  /// By which the other members of the cluster reach this host.
  std::string address_for_peers() const;
};

/// An actor system whose middleman talks only through the gate.
class runtime {
public:
  runtime(const cluster_settings& settings, int threads);

  /// Waits for the actors to end.
  ~runtime();

  caf::actor_system& system() { return system_; }

  /// Opens the port, and returns it.
  endpoint publish(const supervisor_actor& supervisor, const endpoint& where);

  /// After `publish`: takes a connection that another gate has let through.
  void admit(unique_fd plain) const { admit_(std::move(plain)); }

  /// Throws `gate_error` if it may work later, and `input_error` for another key or version.
  contact connect(const endpoint& where);

private:
  struct configuration : caf::actor_system_config {
    configuration(const cluster_settings& settings, int threads);
  };

  gate gate_; // It outlives the middleman, to pass on its last words.
  configuration config_;
  caf::actor_system system_;
  gate::admission admit_;
};

} // namespace troupe
