#include "actors/state/membership.hpp"
#include "base/errors.hpp"

#include <boost/test/unit_test.hpp>
#include <fmt/format.h>

#include <numeric>

namespace troupe::testing {
namespace {

using namespace std::chrono_literals;

/// Spells the effects that a scenario is about; the others are left out.
struct effect_namer {
  std::string operator()(const effect::send& what) const {
    constexpr const char* names[] = {"prepare", "fence", "abort", "load", "save", "release"};
    return fmt::format("{} {}", names[static_cast<int>(what.given.kind)], what.to);
  }
  std::string operator()(const effect::form& what) const {
    std::vector<worker_id> workers;
    workers.reserve(what.orders.size());
    for (const auto& given : what.orders)
      workers.push_back(given.place.worker);
    const auto& plan = what.orders.front();
    return fmt::format(
        "{} {} at {}{}", plan.train ? "form" : "hand over", fmt::join(workers, ","), plan.step,
        plan.transfer ? fmt::format(" from {}", workers.at(static_cast<size_t>(plan.source))) : "");
  }
  std::string operator()(const effect::kill& what) const {
    return fmt::format("kill {}", what.worker);
  }
  std::string operator()(const effect::paused&) const { return "pause"; }
  std::string operator()(const effect::unsaved&) const { return "unsaved"; }
  std::string operator()(const effect::ended&) const { return "end"; }
  std::string operator()(const auto&) const { return {}; }
};

/// Workers 1, 2 and 3, training in generation 1.
struct training_job {
  explicit training_job(const membership_rules& rules = {}) : job(rules, {.wanted = 3}, false) {
    for (const worker_id worker : {1, 2, 3})
      join(worker);
    orders();
    all({1, 2, 3}, stage::training, 0);
  }

  void join(worker_id worker, const std::string& node = "a") {
    job.granted({.worker = worker, .node = node});
    job.online(worker, 100);
    job.reported({.worker = worker, .at = stage::parked});
  }

  std::string all(const std::vector<worker_id>& workers, stage at, int64_t step) {
    for (const auto worker : workers)
      job.reported({.worker = worker, .generation = job.generation(), .at = at, .step = step});
    return orders();
  }

  /// Ends a generation in which `throwers` throw in the step after `step`.
  std::string throw_after(int64_t step, const std::vector<worker_id>& throwers,
                          const std::vector<worker_id>& members) {
    for (const auto worker : throwers)
      job.reported({.worker = worker,
                    .generation = job.generation(),
                    .at = stage::broken,
                    .step = 0,
                    .failure = "oops"});
    orders();
    all(members, stage::fenced, 0);
    return all(members, stage::parked, step);
  }

  /// All are past their first steps, and wait for their peers unless they are `busy`.
  void observe(worker_id busy, pace doing = {.warms_up = false}) {
    for (const worker_id worker : {1, 2, 3})
      job.observed(worker, worker == busy ? doing : pace{.waits = true, .warms_up = false});
  }

  std::string after(membership::duration time) {
    job.advance(time);
    return orders();
  }

  std::string orders() {
    std::vector<std::string> words;
    for (const auto& each : job.settle())
      if (auto word = std::visit(effect_namer(), each); !word.empty())
        words.push_back(std::move(word));
    return fmt::format("{}", fmt::join(words, "; "));
  }

  membership job;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(regrouping, training_job)

BOOST_AUTO_TEST_CASE(nobody_aborts_until_all_are_fenced_and_the_highest_step_is_the_source) {
  job.gone(1, "died");
  BOOST_TEST(orders() == "fence 1; fence 2; fence 3");
  BOOST_TEST(all({2}, stage::fenced, 0) == "");
  BOOST_TEST(all({3}, stage::fenced, 0) == "abort 2; abort 3");
  BOOST_TEST(all({2}, stage::parked, 7) == "");
  BOOST_TEST(all({3}, stage::parked, 8) == "form 2,3 at 8 from 3");
}

BOOST_AUTO_TEST_CASE(nothing_is_sent_when_all_are_level) {
  job.gone(2, "died");
  all({1, 3}, stage::fenced, 0);
  BOOST_TEST(all({1, 3}, stage::parked, 8) == "form 1,3 at 8");
}

BOOST_AUTO_TEST_CASE(a_report_from_an_older_generation_changes_nothing) {
  job.gone(2, "died");
  all({1, 3}, stage::fenced, 0);
  all({1, 3}, stage::parked, 8);
  job.reported({.worker = 1, .generation = 1, .at = stage::broken, .step = 99});
  job.reported({.worker = 2, .generation = 2, .at = stage::broken, .step = 99});
  BOOST_TEST(all({1, 3}, stage::training, 8) == "");
  BOOST_TEST((job.state() == job_state::training));
}

BOOST_AUTO_TEST_CASE(a_drained_worker_that_is_ahead_hands_its_step_over_first) {
  job.drain(0);
  orders();
  all({1, 2, 3}, stage::fenced, 0);
  all({2, 3}, stage::parked, 7);
  BOOST_TEST(all({1}, stage::parked, 8) == "hand over 1,2,3 at 8 from 1");
  BOOST_TEST(all({1, 2, 3}, stage::training, 8) == "fence 1; fence 2; fence 3");
  all({1, 2, 3}, stage::fenced, 8);
  BOOST_TEST(all({1, 2, 3}, stage::parked, 8) == "release 1; form 2,3 at 8");
}

BOOST_AUTO_TEST_CASE(a_burden_is_drained_down_to_two_holders_and_its_place_is_filled_later) {
  BOOST_TEST((job.set_aside(2) == 10min));
  BOOST_TEST(orders() == "fence 1; fence 2; fence 3");
  all({1, 2, 3}, stage::fenced, 0);
  BOOST_TEST(all({1, 2, 3}, stage::parked, 8) == "release 2; form 1,3 at 8");
  all({2}, stage::idle, no_step);
  all({1, 3}, stage::training, 8);
  BOOST_TEST(!job.set_aside(3));
  BOOST_TEST(job.record().wanted == 3);
  for (int minute = 0; minute < 10; ++minute) {
    BOOST_TEST(job.status().wanted_workers == 2);
    job.progressed(9 + minute);
    BOOST_TEST(after(1min) == "");
  }
  BOOST_TEST(job.status().wanted_workers == 3);
}

BOOST_AUTO_TEST_CASE(a_burden_stays_in_a_job_that_is_short_of_workers_or_needs_its_memory) {
  BOOST_TEST(!training_job({.min_workers = 3}).job.set_aside(2));
  BOOST_TEST(!training_job({.sharded = true}).job.set_aside(2));
  job.scale(4);
  BOOST_TEST(!job.set_aside(2));
}

BOOST_AUTO_TEST_CASE(growth_waits_for_all_newcomers_and_not_for_one_that_died) {
  job.scale(5);
  job.granted({.worker = 5, .node = "a"});
  join(4);
  BOOST_TEST(orders() == "prepare 4");
  job.gone(5, "died");
  join(6);
  BOOST_TEST(orders() == "prepare 6; fence 1; fence 2; fence 3");
  all({1, 2, 3}, stage::fenced, 0);
  BOOST_TEST(all({1, 2, 3}, stage::parked, 8) == "form 1,2,3,4,6 at 8 from 1");
}

BOOST_AUTO_TEST_CASE(a_newcomer_that_throws_is_evicted_only_until_it_has_the_state) {
  const auto newcomer_throws_at = [&](worker_id worker, int64_t step) {
    join(worker);
    orders();
    all({1, 2, 3}, stage::fenced, 8);
    all({1, 2, 3}, stage::parked, 8);
    job.reported({.worker = worker,
                  .generation = job.generation(),
                  .at = stage::broken,
                  .step = step,
                  .failure = "no memory"});
    return orders();
  };
  job.scale(4);
  BOOST_TEST(newcomer_throws_at(4, no_step) == "fence 1; fence 2; fence 3; fence 4; kill 4");
  all({1, 2, 3}, stage::fenced, 8);
  BOOST_TEST(all({1, 2, 3}, stage::parked, 8) == "form 1,2,3 at 8");
  all({1, 2, 3}, stage::training, 8);
  BOOST_TEST(newcomer_throws_at(5, 8) == "fence 1; fence 2; fence 3; fence 5");
}

BOOST_AUTO_TEST_CASE(the_last_holders_are_given_up_only_after_the_holder_timeout) {
  for (const worker_id worker : {1, 2, 3})
    job.set_silent(worker, true);
  BOOST_TEST(orders() == "");
  BOOST_TEST(after(29min) == "");
  BOOST_TEST(job.status().reason.starts_with("no worker that holds the state answers"));
  BOOST_TEST(after(1min) == "fence 1; fence 2; fence 3; kill 1; kill 2; kill 3; pause");
}

BOOST_AUTO_TEST_CASE(workers_that_come_back_one_by_one_are_not_evicted) {
  for (const worker_id worker : {1, 2, 3})
    job.set_silent(worker, true);
  orders();
  for (const worker_id worker : {1, 2, 3}) {
    job.set_silent(worker, false);
    BOOST_TEST(after(1s) == "");
  }
  BOOST_TEST(job.generation() == 1);
}

BOOST_AUTO_TEST_CASE(the_worker_that_hangs_is_killed_and_not_those_that_wait_for_it) {
  job.progressed(8);
  BOOST_TEST(after(10min) == "fence 1; fence 2; fence 3");
  all({1, 2, 3}, stage::fenced, 0);
  all({1, 3}, stage::parked, 8);
  BOOST_TEST(job.status().reason.ends_with(
      "rank 1 on node a never entered the all-reduce that follows step 8"));
  BOOST_TEST(after(5s) == "kill 2; form 1,3 at 8");
}

BOOST_AUTO_TEST_CASE(after_three_broken_generations_the_most_accused_is_evicted) {
  std::string last;
  for (int round = 0; round < 3; ++round) {
    for (const auto at : {stage::broken, stage::fenced, stage::parked}) {
      for (const worker_id worker : {1, 2, 3})
        job.reported({.worker = worker,
                      .generation = job.generation(),
                      .at = at,
                      .step = 0,
                      .problem = "refused",
                      .suspect = worker == 2 ? 0 : 1});
      last = orders();
    }
    BOOST_TEST(last == (round < 2 ? "form 1,2,3 at 0" : "kill 2; form 1,3 at 0"));
  }
}

BOOST_AUTO_TEST_CASE(a_cancel_ends_only_when_the_stubborn_worker_is_dead) {
  job.stop({job_state::cancelled, "asked"});
  orders();
  all({1, 2, 3}, stage::fenced, 0);
  all({1, 2}, stage::parked, 8);
  BOOST_TEST(after(5s) == "kill 3; save 1");
  job.saved(8);
  BOOST_TEST(orders() == "release 1; release 2");
  BOOST_TEST(all({1, 2}, stage::idle, no_step) == "");
  job.gone(3, "killed");
  BOOST_TEST(orders() == "end");
}

BOOST_AUTO_TEST_CASE(a_cancel_waits_for_its_checkpoint_as_long_as_bytes_arrive) {
  job.stop({job_state::cancelled, "asked"});
  orders();
  all({1, 2, 3}, stage::fenced, 0);
  BOOST_TEST(all({1, 2, 3}, stage::parked, 8) == "save 1");
  for (int round = 0; round < 12; ++round) {
    job.file_moved();
    BOOST_TEST(after(5min) == "");
  }
  BOOST_TEST(after(5min) == "release 1; release 2; release 3");
}

BOOST_AUTO_TEST_CASE(a_worker_that_throws_is_replaced_and_a_step_that_throws_again_is_saved) {
  BOOST_TEST(throw_after(8, {2}, {1, 2, 3}) == "kill 2; form 1,3 at 8");
  all({1, 3}, stage::training, 8);
  BOOST_TEST(throw_after(8, {3}, {1, 3}) == "save 1");
  BOOST_TEST(job.status().reason == "rank 1 on node a threw: oops (logs/worker-3.log)");
}

BOOST_AUTO_TEST_CASE(if_all_throw_they_go_only_after_a_checkpoint_and_without_one_try_again) {
  training_job lucky;
  BOOST_TEST(lucky.throw_after(8, {1, 2, 3}, {1, 2, 3}) == "save 1");
  lucky.job.saved(8);
  BOOST_TEST(lucky.orders() == "kill 1; kill 2; kill 3; pause");
  throw_after(8, {1, 2, 3}, {1, 2, 3});
  job.saved(no_step);
  BOOST_TEST(orders() == "form 1,2,3 at 8");
}

BOOST_AUTO_TEST_CASE(holders_that_must_leave_unsaved_wait_for_a_replacement_or_say_so) {
  for (const bool replacement : {false, true}) {
    training_job ending;
    for (const worker_id worker : {1, 2, 3})
      ending.job.must_leave(worker);
    ending.orders();
    ending.all({1, 2, 3}, stage::fenced, 0);
    BOOST_TEST(ending.all({1, 2, 3}, stage::parked, 8) == "save 1");
    if (replacement)
      ending.job.granted({.worker = 4, .node = "b"});
    ending.job.saved(no_step);
    BOOST_TEST(ending.orders() ==
               (replacement ? "" : "unsaved; release 1; release 2; release 3; pause"));
  }
}

BOOST_AUTO_TEST_CASE(a_cancel_lets_the_last_holders_end_a_step_of_their_usual_length) {
  observe(1);
  after(40s);
  job.progressed(1);
  job.stop({job_state::cancelled, "asked"});
  orders();
  all({1, 2, 3}, stage::fenced, 0);
  BOOST_TEST(after(79s) == "");
  BOOST_TEST(after(1s).starts_with("kill 1"));
}

BOOST_AUTO_TEST_CASE(a_hang_is_found_in_a_minute_and_the_same_step_then_gets_longer) {
  observe(2);
  job.progressed(8);
  BOOST_TEST(after(59s) == "");
  BOOST_TEST(after(1s) == "fence 1; fence 2; fence 3");
  all({1, 2, 3}, stage::fenced, 0);
  all({1, 2, 3}, stage::parked, 8);
  all({1, 2, 3}, stage::training, 8);
  observe(2);
  BOOST_TEST(after(239s) == "");
  BOOST_TEST(after(1s) == "fence 1; fence 2; fence 3");
}

BOOST_AUTO_TEST_CASE(a_step_may_take_twenty_times_the_longest_but_for_the_first_steps) {
  after(9min);
  job.progressed(1);
  observe(2);
  after(30s);
  job.progressed(2);
  BOOST_TEST(after(599s) == "");
  BOOST_TEST(after(1s) == "fence 1; fence 2; fence 3");
}

BOOST_AUTO_TEST_CASE(neither_a_first_step_nor_an_evaluation_nor_moving_bytes_is_a_hang) {
  observe(2, {.warms_up = true});
  BOOST_TEST(after(9min) == "");
  job.progressed(1);
  observe(2, {.warms_up = false, .evaluates = true});
  BOOST_TEST(after(59min) == "");

  training_job slow_link;
  for (int second = 0; second < 3600; ++second) {
    slow_link.observe(2, {.waits = true, .moves = true, .warms_up = false});
    BOOST_TEST_REQUIRE(slow_link.after(1s) == "");
  }
}

BOOST_AUTO_TEST_CASE(
    a_worker_is_moved_by_letting_one_of_the_fullest_node_go_once_its_replacement_trains) {
  job.move_workers(1);
  orders();
  job.granted({.worker = 4, .node = "b"});
  job.online(4, 100);
  job.reported({.worker = 4, .at = stage::parked});
  orders();
  all({1, 2, 3}, stage::fenced, 0);
  BOOST_TEST(all({1, 2, 3}, stage::parked, 8) == "form 1,2,3,4 at 8 from 1");
  all({1, 2, 3, 4}, stage::training, 8);
  all({1, 2, 3, 4}, stage::fenced, 8);
  BOOST_TEST(all({1, 2, 3, 4}, stage::parked, 8) == "release 3; form 1,2,4 at 8");
}

BOOST_AUTO_TEST_CASE(the_largest_job_regroups_and_shrinks_evenly_over_its_nodes) {
  constexpr int per_node = 8;
  job = membership({}, {.wanted = max_workers}, false);
  std::vector<worker_id> workers(max_workers);
  std::iota(workers.begin(), workers.end(), 1);
  for (const auto worker : workers)
    join(worker, fmt::format("n{}", (worker - 1) / per_node));
  orders();
  all(workers, stage::training, 0);
  BOOST_TEST(job.status().world_size == max_workers);
  job.scale(max_workers / 2);
  orders();
  all(workers, stage::fenced, 0);
  BOOST_TEST(all(workers, stage::parked, 8).ends_with(" at 8"));
  const auto after = job.status();
  BOOST_TEST(after.world_size == max_workers / 2);
  BOOST_TEST(std::ranges::count(after.members, per_node / 2, &member_status::local_world_size) ==
             max_workers / 2);
}

BOOST_AUTO_TEST_CASE(losing_many_workers_at_once_is_one_try) {
  training_job strict({.max_tries = 2});
  strict.job.gone(1, "died");
  strict.job.gone(2, "died");
  strict.join(4);
  BOOST_TEST(!strict.job.stopping());
  strict.job.gone(4, "crashed");
  BOOST_TEST(strict.job.stopping());
  BOOST_TEST(strict.job.status().reason.find("crashed") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(senseless_commands_are_refused_and_change_nothing) {
  training_job picky({.min_workers = 3});
  BOOST_CHECK_THROW(picky.job.scale(2), input_error);
  BOOST_CHECK_THROW(picky.job.drain(0), input_error);
  BOOST_CHECK_THROW(job.scale(0), input_error);
  BOOST_CHECK_THROW(job.drain(3), input_error);
  BOOST_TEST(picky.orders() + orders() == "");
}

BOOST_AUTO_TEST_CASE(a_restart_leaves_a_generation_that_trains_alone) {
  job = membership({}, job.record(), false);
  for (const worker_id worker : {1, 2, 3})
    job.online(worker, 100);
  BOOST_TEST(all({1, 2, 3}, stage::training, 0) == "prepare 1; prepare 2; prepare 3");
  BOOST_TEST(after(1min) == "");
  BOOST_TEST(job.status().world_size == 3);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
