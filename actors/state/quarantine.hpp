#pragma once

#include "base/text.hpp"

#include <algorithm>
#include <chrono>
#include <map>
#include <set>
#include <string>

namespace troupe {

/// The nodes that get no worker of one job for now. A replacement goes to the node with the fewest
/// workers, which is the very node that has just failed, and would disturb the job there again.
class quarantine {
public:
  using duration = std::chrono::milliseconds;

  /// Keeps `node` out for `first`, or for twice as long as the last time.
  void add(const std::string& node, const std::string& why, duration first) {
    constexpr int most_doublings = 6;
    auto& kept = nodes_[node];
    kept.why = why;
    if (kept.left <= duration::zero())
      kept.left = kept.length = first * (1 << std::min(kept.times++, most_doublings));
  }

  void advance(duration elapsed) {
    for (auto& [node, kept] : nodes_)
      if (kept.left > duration::zero())
        kept.left -= elapsed;
  }

  std::set<std::string> nodes() const {
    std::set<std::string> names;
    for (const auto& [node, kept] : nodes_)
      if (kept.left > duration::zero())
        names.insert(node);
    return names;
  }

  /// Those that are kept out, or ever were.
  std::set<std::string> suspects() const {
    std::set<std::string> names;
    for (const auto& [node, kept] : nodes_)
      names.insert(node);
    return names;
  }

  /// Why `node` is kept out.
  std::string reason(const std::string& node) const {
    const auto& kept = nodes_.at(node);
    return "node " + node + " gets no worker for " + format_duration(kept.length) + ": " + kept.why;
  }

private:
  struct entry {
    std::string why;
    duration length{};
    duration left{};
    int times = 0;
  };

  std::map<std::string, entry> nodes_;
};

} // namespace troupe
