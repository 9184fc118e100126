#include "actors/state/ranking.hpp"

#include <boost/test/unit_test.hpp>

#include <algorithm>
#include <random>

namespace troupe::testing {
namespace {

std::vector<worker_id> order_of(const std::vector<candidate>& workers) {
  std::vector<worker_id> ids;
  for (const auto& place : rank_workers(workers))
    ids.push_back(place.worker);
  return ids;
}

using ids = std::vector<worker_id>;

} // namespace

BOOST_AUTO_TEST_SUITE(ranking)

BOOST_AUTO_TEST_CASE(addresses_compare_as_numbers_and_then_names_decide) {
  BOOST_TEST(order_of({{1, "a", "127.0.0.10"},
                       {2, "z", "127.0.0.9"},
                       {3, "b", "::1"},
                       {4, "m", "127.0.0.9"}}) == (ids{4, 2, 1, 3}));
}

BOOST_AUTO_TEST_CASE(each_local_rank_finds_its_own_gpu) {
  const auto seats = rank_workers(
      {{1, "a", "127.0.0.1", {10}}, {2, "a", "127.0.0.1", {2}}, {3, "a", "127.0.0.1", {0}}});
  const ids expected{3, 2, 1};
  for (const auto& place : seats) {
    BOOST_TEST(place.worker == expected.at(static_cast<size_t>(place.rank)));
    BOOST_TEST(place.node_gpus == (std::vector{0, 2, 10}));
    BOOST_TEST(place.own_gpus == std::vector{place.local_rank});
  }
}

BOOST_AUTO_TEST_CASE(workers_with_several_or_shared_gpus_are_told_their_own) {
  const auto seats = rank_workers(
      {{1, "a", "127.0.0.1", {7, 4}}, {2, "a", "127.0.0.1", {1}}, {3, "a", "127.0.0.1", {1}}});
  BOOST_TEST(seats[0].own_gpus == std::vector{0});
  BOOST_TEST(seats[1].own_gpus == std::vector{0});
  BOOST_TEST(seats[2].own_gpus == (std::vector{1, 2}));
}

BOOST_AUTO_TEST_CASE(any_group_gets_dense_ranks_that_do_not_depend_on_the_order_of_joining) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<candidate> workers;
    std::map<std::string, int> sizes;
    for (auto id = static_cast<worker_id>(1 + random() % 20); id > 0; --id) {
      const auto node = random() % 4;
      workers.push_back({id,
                         std::to_string(node),
                         "127.0.0." + std::to_string(1 + node % 2),
                         {static_cast<int>(random() % 12)}});
      ++sizes[workers.back().node];
    }
    const auto seats = rank_workers(workers);
    for (size_t rank = 0; rank < seats.size(); ++rank) {
      const auto& place = seats[rank];
      const auto previous = rank == 0 ? seat{} : seats[rank - 1];
      const bool opens_node = previous.local_rank + 1 == previous.local_world_size;
      BOOST_TEST_REQUIRE(place.rank == static_cast<int>(rank));
      BOOST_TEST_REQUIRE(place.local_rank == (opens_node ? 0 : previous.local_rank + 1));
      BOOST_TEST_REQUIRE(place.node_rank == previous.node_rank + (opens_node ? 1 : 0));
      BOOST_TEST_REQUIRE(place.local_world_size ==
                         sizes[std::ranges::find(workers, place.worker, &candidate::worker)->node]);
    }
    const auto before = order_of(workers);
    std::ranges::shuffle(workers, random);
    BOOST_TEST_REQUIRE(order_of(workers) == before);
  }
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
