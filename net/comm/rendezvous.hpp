#pragma once

#include <string>

namespace troupe {

/// Small values that the members of one generation exchange in order to connect.
/// Any thread may call it, also after the generation has ended.
class rendezvous {
public:
  virtual ~rendezvous() = default;

  virtual void put(const std::string& key, const std::string& value) = 0;

  /// Waits until a member has put `key`. Throws `interrupted` once the generation is aborted.
  virtual std::string get(const std::string& key) = 0;
};

} // namespace troupe
