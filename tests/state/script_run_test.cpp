#include "actors/state/script_run.hpp"

#include <boost/test/unit_test.hpp>

namespace troupe::testing {
namespace {

/// A submitted script of two nodes, whose timers fire only when a test says so.
struct scripted {
  scripted() {
    run.advance();
    run.granted(changes.back().request, {{.worker = 11, .node = "a"}, {.worker = 12, .node = "b"}});
  }

  void join(runner_id id, const std::string& node) {
    run.on(id, runner_hello{{.worker = 10 + id, .node = node, .address = "127.0.0.1"}, terms});
  }

  void start_both() {
    join(1, "a");
    join(2, "b");
    for (const runner_id id : {1, 2})
      run.on(id, script_ready{});
  }

  /// Ends the attempt, and starts the next one if there is any.
  void turn_over() {
    for (const runner_id id : {1, 2})
      run.on(id, script_ended{});
    for (const runner_id id : {1, 2})
      run.on(id, script_ready{});
  }

  void fail_once() {
    run.on(2, script_failed{"rank 1 failed"});
    turn_over();
  }

  std::function<void()> latest_timer;
  script_terms terms{.min_nodes = 2, .max_nodes = 2, .max_restarts = 1};
  std::vector<group_change> changes;
  std::vector<std::string> news;
  int attempts = 0;
  script_run run{{1, terms, true, std::chrono::seconds(10)},
                 {.runner = [](runner_id, const auto&) {},
                  .supervisor = [this](const group_change& change) { changes.push_back(change); },
                  .announce = [this](const std::string& text, bool) { news.push_back(text); },
                  .began = [this] { ++attempts; },
                  .running = [] {},
                  .concluded = [](const script_over&) {},
                  .finished = [] {},
                  .later = [this](auto, const auto& task) { latest_timer = task; }}};
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(launched_scripts, scripted)

BOOST_AUTO_TEST_CASE(a_failure_restarts_all_workers_until_the_restarts_are_used_up) {
  start_both();
  for (const int attempt : {1, 2}) {
    BOOST_TEST(attempts == attempt);
    BOOST_TEST(!run.outcome());
    fail_once();
  }
  BOOST_TEST(run.outcome().value().reason == "rank 1 failed");
}

BOOST_AUTO_TEST_CASE(a_new_size_that_fails_twice_gives_way_to_the_one_before_for_free) {
  start_both();
  for (const int size : {4, 3}) {
    run.scale(size);
    turn_over();
  }
  fail_once();
  BOOST_TEST(run.status().world_size == 3);
  BOOST_TEST(run.status().restarts == 1);
  fail_once();
  BOOST_TEST(run.status().world_size == 4);
  BOOST_TEST(run.status().restarts == 0);
}

BOOST_AUTO_TEST_CASE(a_size_that_has_lasted_is_kept) {
  start_both();
  run.scale(3);
  turn_over();
  latest_timer();
  fail_once();
  fail_once();
  BOOST_TEST(run.outcome().value().reason == "rank 1 failed");
}

BOOST_AUTO_TEST_CASE(a_frozen_worker_is_killed_only_while_a_restart_is_left) {
  start_both();
  const auto state_after = [&](int64_t frozen_ms) {
    run.on(2, script_began{{7}});
    run.on(2, script_vitals{{{.frozen_ms = frozen_ms}}});
    return std::string(name_of(run.status().state));
  };
  BOOST_TEST(state_after(9'500) == "paused");
  BOOST_TEST(state_after(0) == "training");
  BOOST_TEST(state_after(10'000) == "regrouping");
  turn_over();
  BOOST_TEST(std::ranges::count(news, "rank 1 on node b was frozen for 10 s") == 1);
  BOOST_TEST(state_after(99'000) == "paused");
}

BOOST_AUTO_TEST_CASE(the_kind_of_a_loss_decides_and_not_its_words) {
  run.gone(11, loss_kind::other, "exited, in words only");
  BOOST_TEST(!run.outcome());
  BOOST_TEST(changes.back().release == std::vector<worker_id>{11});
  run.gone(12, loss_kind::exited, "ist beendet");
  BOOST_TEST(run.outcome().value().bad_input);
}

BOOST_AUTO_TEST_CASE(a_lost_node_is_given_back_and_another_is_asked_for) {
  start_both();
  run.gone(12, loss_kind::with_its_node, "");
  run.on(1, script_ended{});
  BOOST_TEST(std::ranges::count(news, "node b was lost") == 1);
  BOOST_TEST(changes.back().add == 1);
  BOOST_TEST((run.status().state == job_state::paused));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
