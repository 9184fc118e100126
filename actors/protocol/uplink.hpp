#pragma once

#include "actors/protocol/runtime.hpp"

#include <functional>
#include <thread>

namespace troupe {

/// Keeps a connection to the supervisor, on a thread of its own, which also runs the callbacks.
class uplink {
public:
  struct callbacks {
    std::function<void(const contact&)> connected;
    /// Once for each time that there is no connection. `lost` says that there was one.
    std::function<void(const std::string& why, bool lost)> waiting;
    /// Trying again is of no use, and the thread has ended.
    std::function<void(const std::string& why)> refused;
  };

  uplink(runtime& actors, const endpoint& supervisor, callbacks tell);

private:
  std::jthread thread_;
};

} // namespace troupe
