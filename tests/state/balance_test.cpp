#include "model/exchange/balance.hpp"

#include <boost/test/unit_test.hpp>

#include <random>
#include <utility>

namespace troupe::testing {
namespace {

using kind = balance_news::kind;

/// Members whose steps take what their costs say, so that a test lasts no time.
struct timed_members {
  struct costs {
    double unit = 1e-3;
    double pass = 0; ///< Whatever its size. A pass has an even share at most.
    double other = 1e-3;
  };

  int64_t count_of(int member) const {
    const auto size = std::ssize(members);
    const auto share = plan.dealt().of(member, limits.units);
    return share ? share->end - share->begin
                 : limits.units / size + (member < limits.units % size ? 1 : 0);
  }

  /// Returns the units that were learnt in a second.
  double run(double seconds) {
    double elapsed = 0;
    int64_t steps = 0;
    while (elapsed < seconds) {
      timed_window window{plan.next_window_steps(), 0, limits};
      const auto times = static_cast<double>(window.steps);
      const auto even = (limits.units - 1) / std::ssize(members) + 1;
      for (int index = 0; index < std::ssize(members); ++index) {
        const auto [unit, pass, other] = members[index];
        const auto units = static_cast<double>(count_of(index));
        const auto passes = (count_of(index) + even - 1) / even;
        const double own = (unit * units + pass * static_cast<double>(passes)) *
                           (1 + noise * std::generate_canonical<double, 53>(chance));
        window.members.push_back(
            {times * units, times * own, times * other, crowded, index == was_slow});
        window.seconds = std::max(window.seconds, times * (own + other + network));
      }
      elapsed += window.seconds;
      steps += window.steps;
      if (const auto told = plan.take(window))
        news.push_back(*told);
    }
    return static_cast<double>(steps * limits.units) / elapsed;
  }

  int64_t told(kind what) const { return std::ranges::count(news, what, &balance_news::what); }

  std::vector<costs> members{2};
  unit_limits limits{120};
  double network = 0;
  double noise = 0;
  bool crowded = false;
  int was_slow = -1;
  std::mt19937 chance{1}; // NOLINT(bugprone-random-generator-seed): the tests are to repeat.
  balance plan;
  std::vector<balance_news> news;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(balancing, timed_members)

BOOST_AUTO_TEST_CASE(even_members_keep_even_shares_through_noise_and_short_spells) {
  members.resize(8);
  noise = 0.45;
  for (int spell = 0; spell < 100; ++spell) {
    members[3].unit = 1.5e-3;
    run(3);
    members[3].unit = 1e-3;
    run(20);
  }
  BOOST_TEST(news.empty());
}

BOOST_AUTO_TEST_CASE(nothing_moves_where_little_would_be_gained) {
  members[1].unit = 2.5e-3;
  crowded = true;
  run(60);
  crowded = false;
  network = 1;
  run(600);
  BOOST_TEST(news.empty());
}

BOOST_AUTO_TEST_CASE(a_member_four_times_slower_gets_a_fifth_until_it_recovers) {
  members[0].unit = 4e-3;
  run(8);
  BOOST_TEST_REQUIRE(told(kind::uneven) == 1);
  BOOST_TEST(news[0].member == 0);
  BOOST_TEST(news[0].slowdown == 4, boost::test_tools::tolerance(1e-6));
  BOOST_TEST(count_of(0) == 24);
  BOOST_TEST(run(3600) > 0.95 * 1250);
  BOOST_TEST(news.size() == 1U);
  members[0].unit = 1e-3;
  run(3);
  BOOST_TEST(plan.dealt().are_even());
  BOOST_TEST(told(kind::even) == 1);
}

BOOST_AUTO_TEST_CASE(one_that_was_slow_before_a_regroup_needs_no_new_proof) {
  members[1].unit = 4e-3;
  was_slow = 1;
  run(0.1);
  BOOST_TEST(count_of(1) == 24);
}

BOOST_AUTO_TEST_CASE(one_of_two_that_gets_nothing_stays_and_is_tried_again) {
  limits.units = 2;
  members = {{1}, {0.01}};
  run(100);
  BOOST_TEST(count_of(0) == 0);
  BOOST_TEST(run(3600) > 0.95 * 2 / 0.021);
  BOOST_TEST(told(kind::burden) == 0);
  members[0].unit = 0.01;
  run(300);
  BOOST_TEST(plan.dealt().are_even());
}

BOOST_AUTO_TEST_CASE(a_move_that_makes_steps_longer_is_taken_back_and_seldom_tried) {
  members = {{0, 0.01}, {0, 0.016}};
  BOOST_TEST(run(3600) > 0.99 * 120 / 0.017);
  BOOST_TEST(told(kind::uneven) > 0);
  BOOST_TEST(told(kind::uneven) < 15);
}

BOOST_AUTO_TEST_CASE(one_that_brings_nothing_is_a_burden_unless_it_has_recovered_meanwhile) {
  limits.units = 3;
  members = {{0.01}, {0.01}, {0.1}};
  run(12);
  BOOST_TEST_REQUIRE(count_of(2) == 0);
  auto recovered = *this;
  recovered.members[2].unit = 0.01;
  recovered.run(30);
  BOOST_TEST(recovered.told(kind::burden) == 0);
  BOOST_TEST(recovered.plan.dealt().are_even());
  run(30);
  BOOST_TEST_REQUIRE(told(kind::burden) == 1);
  BOOST_TEST(news.back().member == 2);
}

BOOST_AUTO_TEST_CASE(one_whose_pass_is_slow_for_any_share_ends_with_none_until_it_recovers) {
  members.resize(3);
  members[0].pass = 0.25;
  run(90);
  BOOST_TEST(told(kind::burden) >= 1);
  BOOST_TEST(run(1000) > 0.9 * 120 / 0.061);
  members[0].pass = 0;
  run(100);
  BOOST_TEST(plan.dealt().are_even());
}

BOOST_AUTO_TEST_CASE(one_that_is_left_without_units_is_a_burden_though_it_could_learn_one) {
  members.resize(3);
  members[0].unit = 1;
  run(900);
  news.clear();
  members[0].unit = 0.05;
  run(900);
  BOOST_TEST(count_of(0) == 0);
  BOOST_TEST(told(kind::burden) >= 1);
}

BOOST_AUTO_TEST_CASE(one_whose_update_outlasts_a_step_of_the_others_is_a_burden) {
  members = {{1e-4, 0, 0.02}, {4e-4, 0, 0.08}, {1e-4, 0, 0.02}};
  run(30);
  BOOST_TEST_REQUIRE(told(kind::burden) == 1);
  BOOST_TEST(news.back().member == 1);
}

BOOST_AUTO_TEST_CASE(what_only_the_leader_does_makes_it_neither_slow_nor_a_burden) {
  members = {{1e-3, 0, 1}, {}, {}};
  run(600);
  BOOST_TEST(news.empty());
}

BOOST_AUTO_TEST_CASE(where_no_unit_may_move_a_slow_member_can_only_go) {
  limits = {120, 2, 0};
  members = {{}, {}, {4e-3}};
  run(30);
  BOOST_TEST(plan.dealt().are_even());
  BOOST_TEST_REQUIRE(news.size() == 1U);
  BOOST_TEST(told(kind::burden) == 1);
}

BOOST_AUTO_TEST_CASE(any_speeds_deal_each_unit_of_any_batch_once_and_within_the_limits) {
  const auto pick = [this](int least, int most) {
    return std::uniform_int_distribution(least, most)(chance);
  };
  int uneven = 0;
  for (int round = 0; round < 500; ++round) {
    plan = {};
    members.resize(pick(2, 9));
    for (auto& each : members)
      each = {1e-3 * pick(1, 3) * pick(1, 9), 1e-3 * pick(0, 3), 1e-3 * pick(0, 9)};
    limits = round % 2 == 0 ? unit_limits{pick(1, 99)} : unit_limits{pick(1, 99), 2, pick(0, 50)};
    run(pick(5, 30));
    for (const auto units : {limits.units, int64_t{pick(1, 200)}}) {
      if (!plan.dealt().of(0, units))
        continue;
      ++uneven;
      int64_t next = 0;
      for (int member = 0; member < std::ssize(members); ++member) {
        const auto [begin, end, first] = plan.dealt().of(member, units).value();
        BOOST_TEST(begin == std::exchange(next, end));
        BOOST_TEST((end - begin >= limits.least && end - begin <= limits.most));
        BOOST_TEST((member == first) == (begin == 0 && end > 0));
      }
      BOOST_TEST(next == units);
    }
  }
  BOOST_TEST(uneven > 300);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
