#include "model/exchange/dealing.hpp"

#include <boost/test/unit_test.hpp>

#include <numeric>
#include <random>
#include <set>

namespace troupe::testing {
namespace {

slice_list every_slice() {
  slice_list all(slice_count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// The first holds everything, as one that has loaded a checkpoint alone.
std::vector<hand> hands_on(const std::vector<int>& nodes) {
  std::vector<hand> hands;
  hands.reserve(nodes.size());
  for (const int node : nodes)
    hands.push_back({node, false, hands.empty() ? every_slice() : slice_list()});
  return hands;
}

/// Makes the moves, and checks that they bring each member just what it lacks.
void redeal(std::vector<hand>& hands) {
  const dealing dealt(hands);
  std::vector<std::set<int>> held;
  held.reserve(hands.size());
  for (const auto& each : hands)
    held.emplace_back(each.held.begin(), each.held.end());
  for (const auto& [first, end, root, receivers] : dealt.to_redeal())
    for (int slice = first; slice < end; ++slice)
      for (const int receiver : receivers)
        BOOST_REQUIRE(std::ranges::binary_search(hands[root].held, slice) &&
                      held[receiver].insert(slice).second);
  for (int member = 0; member < std::ssize(hands); ++member) {
    hands[member].held = dealt.due_to(member);
    BOOST_REQUIRE(std::ranges::includes(held[member], hands[member].held));
  }
}

} // namespace

BOOST_AUTO_TEST_SUITE(dealing_slices)

BOOST_AUTO_TEST_CASE(any_one_node_may_go_again_and_again_as_others_come_and_leave) {
  std::mt19937 random(5);
  auto hands = hands_on({0, 0, 1});
  for (int round = 0; round < 300; ++round) {
    for (auto more = random() % 6; more > 0; --more)
      hands.push_back({static_cast<int>(random() % 5)});
    hands[random() % hands.size()].leaving = hands.size() > 2 && random() % 2 == 0;
    redeal(hands);
    std::erase_if(hands, [](const hand& each) { return each.leaving; });

    std::set<int> nodes;
    std::vector<int> copies(slice_count);
    for (const auto& each : hands) {
      nodes.insert(each.node);
      for (const auto slice : each.held)
        ++copies[slice];
    }
    BOOST_REQUIRE(std::ranges::count(copies, hands.size() > 1 ? 2 : 1) == slice_count);
    const auto lost = hands[random() % hands.size()].node;
    if (nodes.size() > 1)
      std::erase_if(hands, [&](const hand& each) { return each.node == lost; });
    else if (hands.size() > 1)
      hands.pop_back();
    BOOST_REQUIRE(dealing(hands).covers());
  }
}

BOOST_AUTO_TEST_CASE(even_nodes_get_even_shares_and_send_even_shares) {
  for (const auto& nodes : {std::vector{0, 0, 0, 0}, {0, 0, 1, 1}, {0, 1, 2, 3}}) {
    const auto dealt = dealing(hands_on(nodes)).redealt();
    BOOST_TEST(dealt.to_redeal().empty());
    BOOST_TEST(dealt.to_reach({0, 1, 2, 3}).size() == 4U);
    for (int member = 0; member < 4; ++member) {
      BOOST_TEST(std::ssize(dealt.due_to(member)) == slice_count / 2);
      BOOST_TEST(std::ssize(dealt.sourced_by(member)) == slice_count / 4);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_lone_worker_beside_a_full_node_holds_a_whole_copy) {
  BOOST_TEST(dealing(hands_on({0, 0, 0, 1})).due_to(3) == every_slice());
}

BOOST_AUTO_TEST_CASE(more_members_than_copies_of_slices_leave_some_with_none) {
  std::vector<int> nodes(1000);
  std::iota(nodes.begin(), nodes.end(), 0);
  auto hands = hands_on(nodes);
  redeal(hands);
  BOOST_TEST(dealing(hands).covers());
  BOOST_TEST(std::ranges::count(hands, slice_list(), &hand::held) == 1000 - 2 * slice_count);
}

BOOST_AUTO_TEST_CASE(the_loss_of_both_holders_is_noticed) {
  auto hands = hands_on({0, 1, 2, 3});
  redeal(hands);
  BOOST_TEST(!dealing({hands[0], hands[2]}).covers());
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
