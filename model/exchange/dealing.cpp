#include "model/exchange/dealing.hpp"

#include <algorithm>
#include <map>

namespace troupe {

dealing::dealing(std::vector<hand> hands)
    : hands_(std::move(hands)), holders_(slice_count), sources_(slice_count, -1),
      due_(hands_.size()) {
  for (int member = 0; member < std::ssize(hands_); ++member)
    for (const auto slice : hands_[member].held)
      holders_.at(slice).push_back(member);
  choose_sources();
  deal();
}

/// The holders of a run of slices divide it among themselves.
void dealing::choose_sources() {
  for (int first = 0, end = 0; first < slice_count; first = end) {
    const auto& holders = holders_[first];
    while (end < slice_count && holders_[end] == holders)
      ++end;
    for (int slice = first; slice < end && !holders.empty(); ++slice)
      sources_[slice] = holders[(slice - first) * holders.size() / (end - first)];
  }
}

/// Two copies of all slices lie on one line, of which each node gets a stretch, and each of its
/// members a stretch of that. No stretch is longer than one copy, unless there is only one node.
void dealing::deal() {
  std::map<int, std::vector<int>> by_node;
  size_t stayers = 0;
  for (int member = 0; member < std::ssize(hands_); ++member)
    if (!hands_[member].leaving) {
      by_node[hands_[member].node].push_back(member);
      ++stayers;
    }
  if (stayers == 0) {
    std::ranges::transform(hands_, due_.begin(), &hand::held);
    return;
  }
  std::vector<std::vector<int>> nodes;
  nodes.reserve(by_node.size());
  for (auto& [node, members] : by_node)
    nodes.push_back(std::move(members));
  const auto fullest = std::ranges::max_element(nodes, {}, &std::vector<int>::size);
  if (nodes.size() > 1 && 2 * fullest->size() > stayers) {
    deal_line({*fullest}, 0, slice_count);
    nodes.erase(fullest);
    deal_line(nodes, slice_count, slice_count);
  } else {
    deal_line(nodes, 0, stayers == 1 ? slice_count : 2 * slice_count);
  }
}

void dealing::deal_line(const std::vector<std::vector<int>>& nodes, int start, int length) {
  std::vector<int> members;
  for (const auto& node : nodes)
    members.insert(members.end(), node.begin(), node.end());
  for (int place = 0; place < length; ++place)
    due_[members[place * members.size() / length]].push_back((start + place) % slice_count);
  for (const int member : members)
    std::ranges::sort(due_[member]);
}

bool dealing::covers() const {
  return std::ranges::count(sources_, -1) == 0;
}

slice_list dealing::sourced_by(int member) const {
  auto slices = hands_[member].held;
  std::erase_if(slices, [&](int slice) { return sources_[slice] != member; });
  return slices;
}

std::vector<slice_move> dealing::moves_to(const std::vector<std::vector<int>>& wanters) const {
  std::vector<slice_move> moves;
  for (int slice = 0; slice < slice_count; ++slice) {
    slice_move next{slice, slice + 1, sources_[slice]};
    std::ranges::set_difference(wanters[slice], holders_[slice],
                                std::back_inserter(next.receivers));
    if (next.root < 0 || next.receivers.empty())
      continue;
    if (!moves.empty() && moves.back().end == slice && moves.back().root == next.root &&
        moves.back().receivers == next.receivers)
      ++moves.back().end;
    else
      moves.push_back(std::move(next));
  }
  return moves;
}

std::vector<slice_move> dealing::to_redeal() const {
  std::vector<std::vector<int>> wanters(slice_count);
  for (int member = 0; member < std::ssize(due_); ++member)
    for (const auto slice : due_[member])
      wanters[slice].push_back(member);
  return moves_to(wanters);
}

std::vector<slice_move> dealing::to_reach(const std::vector<int>& takers) const {
  return moves_to(std::vector(slice_count, takers));
}

dealing dealing::redealt() const {
  auto hands = hands_;
  for (size_t member = 0; member < hands.size(); ++member)
    hands[member].held = due_[member];
  return dealing(std::move(hands));
}

// Kernels may round differently on unaligned data, and in the scalar loop that ends a vector one.
int64_t slice_start(int64_t size, int slice) {
  constexpr int64_t alignment = 64;
  const auto units = (size + alignment - 1) / alignment;
  return std::min(size, units * slice / slice_count * alignment);
}

} // namespace troupe
