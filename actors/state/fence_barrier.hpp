#pragma once

#include <cstdint>
#include <set>
#include <utility>

namespace troupe {

/// Holds back the abort of a job's generation, a world or a process group until every member is
/// fenced or gone. An aborted member can hand its peers junk, so none may abort while another could
/// still take that for a success. Pure.
class fence_barrier {
public:
  /// Starts to wait for `members`, who are then to be sent the fence. Returns false, and changes
  /// nothing, if the barrier has been raised before.
  bool raise(std::set<int64_t> members) {
    if (std::exchange(raised_, true))
      return false;
    unfenced_ = std::move(members);
    return true;
  }

  /// The member has answered the fence, or is dead or evicted. Returns whether that is news.
  bool pass(int64_t member) { return unfenced_.erase(member) > 0; }

  bool raised() const { return raised_; }
  bool lets_abort() const { return raised_ && unfenced_.empty(); }
  const std::set<int64_t>& unfenced() const { return unfenced_; }

private:
  bool raised_ = false;
  std::set<int64_t> unfenced_;
};

} // namespace troupe
