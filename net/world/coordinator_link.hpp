#pragma once

#include "net/comm/world_messages.hpp"

#include <functional>

namespace troupe {

/// A process's way to the coordinator of worlds. It lasts as long as the process, and any thread
/// may call it.
class coordinator_link {
public:
  /// Takes what the coordinator says about one seat. It must not block. The last message is a
  /// refusal or `world_abort`, also if the coordinator is lost.
  using listener = std::function<void(const to_member&)>;

  virtual ~coordinator_link() = default;

  /// The IP address by which the coordinator knows this host.
  virtual std::string local_address() const = 0;

  /// Returns the ticket under which `hear` is told. The caller then sends `world_join`.
  virtual uint64_t listen(listener hear) = 0;

  virtual void send(const to_coordinator& message) = 0;
};

} // namespace troupe
