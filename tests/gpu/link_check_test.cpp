#include "net/comm/link_check.hpp"
#include "tests/comm/thread_world.hpp"
#include "tests/gpu/simulated_gpus.hpp"

#include <future>
#include <numeric>

namespace troupe::testing {
namespace {

constexpr int no_error = -2;

/// Whom each of `size` ranks suspects, when each is a unit by itself.
std::vector<int> suspects_among(int size, std::chrono::milliseconds patience) {
  std::vector<int> units(static_cast<size_t>(size));
  std::iota(units.begin(), units.end(), 0);
  const auto keys = std::make_shared<local_rendezvous>();
  std::vector<std::future<int>> ranks;
  ranks.reserve(units.size());
  for (const int rank : units)
    ranks.push_back(std::async(std::launch::async, [=] {
      try {
        check_links({.kind = backend::nccl, .rank = rank, .size = size, .device = rank}, units,
                    keys, {}, patience);
        return no_error;
      } catch (const communication_error& error) {
        return error.suspect();
      }
    }));
  std::ranges::transform(ranks, units.begin(), [](auto& rank) { return rank.get(); });
  return units;
}

constexpr std::chrono::minutes never_spent{2};

} // namespace

BOOST_FIXTURE_TEST_SUITE(link_check, simulated_gpus)

BOOST_AUTO_TEST_CASE(sound_links_pass) {
  for (int size = 1; size <= 5; ++size)
    BOOST_TEST(suspects_among(size, never_spent) == std::vector(size, no_error));
}

BOOST_AUTO_TEST_CASE(all_ranks_name_the_one_that_is_cut_off_wherever_it_is_in_the_ring) {
  for (int size = 3; size <= 5; ++size)
    for (int bad = 0; bad < size; ++bad) {
      const auto fault = std::string("cut-") + static_cast<char>('a' + bad);
      order(fault);
      BOOST_TEST(suspects_among(size, never_spent) == std::vector(size, bad));
      std::filesystem::remove(faults / fault);
    }
}

BOOST_AUTO_TEST_CASE(of_two_only_a_local_error_tells_which) {
  order("down-a");
  BOOST_TEST(suspects_among(2, never_spent) == std::vector(2, 0));
  order("cut-a");
  BOOST_TEST(suspects_among(2, never_spent) == std::vector(2, -1));
}

BOOST_AUTO_TEST_CASE(an_error_on_one_side_ends_the_try_of_those_that_get_none) {
  order("one-sided-b");
  BOOST_TEST(suspects_among(3, std::chrono::hours(1)) == std::vector(3, 1));
}

BOOST_AUTO_TEST_CASE(a_link_that_gives_no_error_fails_when_its_time_is_up) {
  order("mute-b");
  BOOST_TEST(suspects_among(3, std::chrono::seconds(3)) == std::vector(3, 1));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
