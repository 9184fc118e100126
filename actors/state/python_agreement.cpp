#include "actors/state/python_agreement.hpp"

#include <algorithm>
#include <numeric>

namespace troupe {
namespace {

/// `by_age` has the ranks, the oldest worker's first.
void choose_leader(python_agreement& agreed, std::span<const python_standing> members,
                   const std::vector<int>& by_age, worker_id thrower) {
  const auto oldest = [&](const auto& test) {
    const auto found = std::ranges::find_if(by_age, [&](int rank) { return test(members[rank]); });
    return found == by_age.end() ? nullptr : &members[*found];
  };
  if (const auto* same = oldest([](auto& each) { return each.leader == each.worker; })) {
    agreed.leader = same->worker;
    agreed.leader_was_promoted = same->leader_was_promoted != 0;
    return;
  }
  // A promoted leader that threw may have lacked what the script's top does for the first. The next
  // to be promoted would lack it too.
  const bool vacant = oldest([&](auto& each) {
                        return each.leader == vacant_lead ||
                               (each.leader == thrower && each.leader_was_promoted != 0);
                      }) != nullptr;
  const auto* next = oldest([&](auto& each) {
    return vacant ? each.started == 0 : std::ranges::count(agreed.holders, &each - &members[0]) > 0;
  });
  agreed.leader = next != nullptr ? next->worker : vacant_lead;
  agreed.leader_was_promoted = next != nullptr && next->started != 0;
}

} // namespace

python_agreement agree(std::span<const python_standing> members, worker_id thrower) {
  std::vector<int> by_age(members.size());
  std::iota(by_age.begin(), by_age.end(), 0);
  std::ranges::sort(by_age, {}, [&](int rank) { return members[rank].worker; });
  const auto most = std::ranges::max(members, {}, &python_standing::operations).operations;
  python_agreement agreed{.operations = std::max<int64_t>(most, 0)};
  for (const int rank : by_age) {
    const auto& each = members[rank];
    // A script cannot go back to its start.
    if (most < 0 ? each.started != 0
                 : each.operations >= 0 && each.operations + each.prepared < most)
      agreed.outdated.push_back(rank);
    else if (each.operations >= 0 || (most < 0 && agreed.holders.empty()))
      agreed.holders.push_back(rank);
    else
      agreed.joiners[rank] = each.waits_at;
  }
  std::ranges::sort(agreed.holders);
  agreed.at_one_point = std::ranges::all_of(agreed.holders, [&](int rank) {
    const auto& each = members[rank];
    const auto& first = members[agreed.holders.front()];
    return each.waits_at != join_point::none && each.waits_at == first.waits_at &&
           each.place == first.place && each.operations == most;
  });
  choose_leader(agreed, members, by_age, thrower);
  return agreed;
}

} // namespace troupe
