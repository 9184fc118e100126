#pragma once

#include "actors/state/status.hpp"

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace troupe {

/// The rendezvous keys of one generation, and who waits for which.
class key_store {
public:
  /// Returns those who were waiting for the key.
  std::vector<worker_id> put(const std::string& key, const std::string& value) {
    auto& slot = slots_[key];
    slot.value = value;
    return std::exchange(slot.waiting, {});
  }

  /// Returns the value, or else notes that `worker` waits for it.
  std::optional<std::string> get(const std::string& key, worker_id worker) {
    auto& slot = slots_[key];
    if (!slot.value)
      slot.waiting.push_back(worker);
    return slot.value;
  }

private:
  struct entry {
    std::optional<std::string> value;
    std::vector<worker_id> waiting;
  };

  std::map<std::string, entry> slots_;
};

} // namespace troupe
