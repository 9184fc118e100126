#include "actors/state/output_store.hpp"

#include <boost/test/unit_test.hpp>

#include <algorithm>

namespace troupe::testing {

BOOST_AUTO_TEST_SUITE(kept_output)

BOOST_AUTO_TEST_CASE(a_reader_gets_all_ranks_in_order_and_nothing_twice) {
  output_store store(1 << 20);
  for (const int rank : {1, 0, 1})
    store.add({rank, std::to_string(store.end())});
  std::string text;
  int64_t position = 0;
  while (position < store.end())
    for (const auto& chunk : store.read(position, 1))
      text += chunk.text;
  BOOST_TEST(text == "012");
  BOOST_TEST(store.read(position, 1).empty());
}

BOOST_AUTO_TEST_CASE(a_flood_loses_its_own_oldest_and_only_who_missed_that_is_told) {
  constexpr size_t limit = 10'000;
  output_store store(limit);
  store.add({1, "quiet"});
  int64_t keeping_up = 0;
  for (int line = 0; line < 100; ++line) {
    store.add({0, std::string(1000, 'x')});
    BOOST_TEST(store.bytes() <= limit);
    BOOST_TEST(!store.read(keeping_up, limit).back().after_gap);
  }
  const auto late = store.take_all();
  BOOST_TEST(late.at(0).text == "quiet");
  BOOST_TEST(late.at(1).after_gap);
  BOOST_TEST(std::ranges::count(late, true, &output_chunk::after_gap) == 1);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
