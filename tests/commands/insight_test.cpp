#include "actors/insight/history_recorder.hpp"
#include "actors/insight/rank_monitor.hpp"
#include "tests/commands/checks.hpp"

#include <cmath>

using namespace troupe;
using namespace troupe::testing;

namespace {

struct three_ranks {
  /// A second passes in which each rank's own work takes so long a step, and all wait for the last.
  void second_with(const std::vector<double>& seconds, double exchange = 0) {
    ++step;
    for (size_t rank = 0; rank < seconds.size(); ++rank)
      board.take(static_cast<worker_id>(rank),
                 {step, activity::compute, real::of(0), real::of(seconds[rank]),
                  real::of(std::ranges::max(seconds) - seconds[rank] + exchange)});
    board.compare(in_towers);
  }

  rank_vitals vitals_of(worker_id worker) const {
    std::vector<member_status> members{{.worker = worker}};
    board.describe(members);
    return members[0].vitals;
  }

  double slowdown_of(worker_id worker) const { return vitals_of(worker).slowdown.value(); }

  rank_monitor board;
  std::vector<member_status> in_towers;
  int64_t step = 0;
};

job_progress at_step(int64_t step, double loss = 1, double steps_per_second = 10) {
  return {.step = step, .loss = real::of(loss), .steps_per_second = real::of(steps_per_second)};
}

struct training_history {
  training_history() {
    recorder.formed("start", 0);
    recorder.resumed({});
  }

  history_recorder recorder;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(the_rank_monitor, three_ranks)

BOOST_AUTO_TEST_CASE(a_rank_is_flagged_after_five_slow_seconds_and_not_cleared_by_one_good_one) {
  for (int second = 0; second < 5; ++second) {
    BOOST_TEST(slowdown_of(2) == 0);
    second_with({1, 1, 2});
  }
  BOOST_TEST(slowdown_of(2) == 2);
  BOOST_TEST(slowdown_of(0) + slowdown_of(1) == 0);
  second_with({1, 1, 1});
  BOOST_TEST(slowdown_of(2) == 2);
  second_with({1, 1, 1});
  second_with({1, 1, 1});
  BOOST_TEST(slowdown_of(2) == 0);
}

BOOST_AUTO_TEST_CASE(hiccups_and_a_difference_that_costs_nothing_flag_nobody) {
  for (int second = 0; second < 30; ++second) {
    second_with({1, 1, second % 5 == 0 ? 1.0 : 9.0});
    BOOST_TEST(slowdown_of(2) == 0);
  }
  for (int second = 0; second < 30; ++second) {
    second_with({1, 1, 2}, 100);
    BOOST_TEST(slowdown_of(2) == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_towers_ranks_are_compared_only_with_their_replicas) {
  in_towers = {{.worker = 0, .part = 0},
               {.worker = 1, .part = 0},
               {.worker = 2, .part = 1},
               {.worker = 3, .part = 1}};
  for (int second = 0; second < 5; ++second)
    second_with({4, 8, 1, 1});
  BOOST_TEST(slowdown_of(0) == 0);
  BOOST_TEST(slowdown_of(1) == 2);
}

BOOST_AUTO_TEST_CASE(a_rank_whose_reports_stop_is_unheard) {
  second_with({1, 1, 1});
  second_with({1, 1});
  second_with({1, 1});
  BOOST_TEST((vitals_of(2).doing == activity::compute));
  second_with({1, 1});
  BOOST_TEST((vitals_of(2).doing == activity::unheard));
  BOOST_TEST((vitals_of(0).doing == activity::compute));
}

BOOST_AUTO_TEST_CASE(so_are_all_when_none_reports_for_longer_than_the_heartbeat_explains) {
  using namespace std::chrono_literals;
  second_with({1, 1, 1});
  board.advance(4s, 5s);
  BOOST_TEST((vitals_of(0).doing == activity::compute));
  board.advance(9s, 5s);
  BOOST_TEST((vitals_of(0).doing == activity::unheard));
  second_with({1, 1, 1});
  BOOST_TEST((vitals_of(0).doing == activity::compute));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(the_history, training_history)

BOOST_AUTO_TEST_CASE(pauses_and_lost_steps_are_not_useful_time) {
  recorder.advance(10, 10);
  recorder.moved(at_step(100), 10);
  recorder.advance(2, 2);
  recorder.fell_back(60);
  recorder.formed("all died", 60);
  recorder.resumed(membership_change{});
  recorder.advance(1, 1);
  recorder.moved(at_step(70), 1);
  const auto history = recorder.history();
  BOOST_TEST(history.elapsed_seconds.value() == 13);
  BOOST_TEST(history.useful_seconds.value() == 7);
  BOOST_TEST(history.changes.at(0).cause == "all died; 40 steps were lost");
  BOOST_TEST(history.losses.back().step == 70);
}

BOOST_AUTO_TEST_CASE(a_pause_begins_with_the_stall_that_led_to_it) {
  for (const auto& [still, cost] : {std::pair(0.25, 0), {10.0, 10}}) {
    recorder.moved(at_step(1 + cost), 0);
    recorder.advance(still, still);
    BOOST_TEST(recorder.stall().count() == cost);
  }
}

BOOST_AUTO_TEST_CASE(a_stall_is_measured_by_the_jobs_own_pace_and_not_by_a_suspended_machine) {
  recorder.moved(at_step(1, 1, 0.1), 10);
  recorder.advance(3600, 49);
  BOOST_TEST(recorder.history().stalled_seconds.value() == 0);
  recorder.advance(2, 2);
  BOOST_TEST(recorder.history().stalled_seconds.value() == 51);
  recorder.moved(at_step(2, 1, 0.1), 20);
  BOOST_TEST(recorder.history().stalled_seconds.value() == 0);
}

BOOST_AUTO_TEST_CASE(a_long_run_keeps_its_whole_curve_in_bounded_memory) {
  constexpr int64_t steps = 100'000;
  for (int64_t step = 1; step <= steps; ++step) {
    recorder.moved(at_step(step, step % 7 == 0 ? NAN : static_cast<double>(step)), 0);
    if (step % 100 == 0) {
      recorder.formed("a cause", step);
      recorder.resumed(membership_change{.step = step});
      recorder.reported({{std::to_string(step), real::of(1)}});
    }
  }
  const auto history = recorder.history();
  BOOST_TEST(history.regroups == 1000);
  BOOST_TEST(history.changes.size() == history_recorder::most_changes);
  BOOST_TEST(history.changes.back().step == steps);
  BOOST_TEST(history.scalars.size() == history_recorder::most_scalars);
  BOOST_TEST(history.losses.size() <= history_recorder::most_loss_points);
  BOOST_TEST(history.losses.front().step < steps / 100);
  BOOST_TEST(history.losses.back().step == steps);
  for (const auto& point : history.losses)
    BOOST_TEST(std::abs(point.loss.value() - static_cast<double>(point.step)) < steps / 100);
}

BOOST_AUTO_TEST_SUITE_END()
