#pragma once

#include <cstdint>
#include <set>
#include <sys/types.h>

namespace troupe {

/// Counts the bytes that a generation's TCP connections have moved, whichever library owns them.
/// They are the sockets that this process opens between `begin` and `settle`.
class peer_traffic {
public:
  void begin();
  void settle();

  /// The bytes that were received or acknowledged. Those sent into a dead link do not count.
  int64_t bytes() const;

private:
  bool settled_ = true;
  std::set<ino_t> sockets_; ///< Until `settle` those that were there before, and then its own.
};

} // namespace troupe
