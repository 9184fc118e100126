#include "actors/state/script_layout.hpp"

#include <boost/test/unit_test.hpp>

#include <algorithm>

namespace troupe::testing {

BOOST_AUTO_TEST_SUITE(script_layouts)

BOOST_AUTO_TEST_CASE(scaling_takes_the_nodes_that_it_needs_and_stops_at_their_gpus) {
  const runner_offers offers = {
      {1, {.workers = 4}}, {2, {.workers = 2, .capacity = 2}}, {3, {.workers = 4, .capacity = 5}}};
  const auto counts = [&](int least, int most, std::optional<int> workers) {
    std::string text;
    for (const auto& [id, count] :
         lay_out(offers, {.min_nodes = least, .max_nodes = most}, workers))
      text += std::to_string(count);
    return text;
  };
  BOOST_TEST(counts(1, 9, {}) == "424");
  BOOST_TEST(counts(1, 2, {}) == "42");
  BOOST_TEST(counts(1, 3, 3) == "3");
  BOOST_TEST(counts(2, 3, 3) == "21");
  BOOST_TEST(counts(1, 3, 7) == "322");
  BOOST_TEST(counts(1, 3, 15) == "825");
  BOOST_TEST(counts(1, 9, 15) == "424");
  BOOST_TEST(nodes_wanted(offers, {.max_nodes = 9}, 15) == 5);
}

BOOST_AUTO_TEST_CASE(nodes_are_ranked_by_address_unless_they_name_their_ranks) {
  runner_offers offers = {{1, {.node = "x", .address = "10.0.0.10"}},
                          {2, {.node = "y", .address = "10.0.0.9"}}};
  const script_layout layout = {{1, 2}, {2, 1}};
  BOOST_TEST(seat_runners(offers, layout).at(1).seats.at(1).rank == 2);
  BOOST_TEST(seat_runners(offers, layout).at(1).nodes.at(0).address == "10.0.0.9");
  offers[1].hosts = true;
  BOOST_TEST(seat_runners(offers, layout).at(1).seats.at(0).rank == 0);
  offers[1].hosts = false;
  offers[1].node_rank = 0;
  offers[2].node_rank = 1;
  BOOST_TEST(seat_runners(offers, layout).at(2).seats.at(0).rank == 2);
  BOOST_TEST(seat_runners(offers, layout).at(2).nodes.at(0).workers == 2);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
