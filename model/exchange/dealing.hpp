#pragma once

#include "model/state_share.hpp"

namespace troupe {

/// One member, as far as the dealing of slices goes.
struct hand {
  int node = 0;
  bool leaving = false;
  slice_list held;
};

/// The slices from `first` up to `end` go from one member to some others.
struct slice_move {
  int first = 0;
  int end = 0;
  int root = 0;
  std::vector<int> receivers;
};

/// Decides who holds which slices of the optimizer's state, and who sends them. Pure: all members
/// come to the same answers from the same hands, which are in the order of their ranks.
///
/// Each slice is due to two of the members that stay, on two nodes if they have two.
class dealing {
public:
  explicit dealing(std::vector<hand> hands);

  /// Whether every slice is held. Those that are not have no source, and are never moved.
  bool covers() const;

  /// If all are leaving, each keeps what it holds.
  const slice_list& due_to(int member) const { return due_[member]; }

  /// Each slice has one of its holders as its source, and all are about equally often.
  slice_list sourced_by(int member) const;

  /// What gives every member the slices that are due to it.
  std::vector<slice_move> to_redeal() const;

  /// What brings something of each slice to all of `takers` that do not hold it.
  std::vector<slice_move> to_reach(const std::vector<int>& takers) const;

  /// The dealing once every member holds just what is due to it.
  dealing redealt() const;

private:
  void choose_sources();
  void deal();
  void deal_line(const std::vector<std::vector<int>>& nodes, int start, int length);
  std::vector<slice_move> moves_to(const std::vector<std::vector<int>>& wanters) const;

  std::vector<hand> hands_;
  std::vector<std::vector<int>> holders_; ///< By slice, as is the next.
  std::vector<int> sources_;
  std::vector<slice_list> due_;
};

/// Where a slice starts in a row of `size` elements. It is a multiple of 64, or the end.
int64_t slice_start(int64_t size, int slice);

} // namespace troupe
