#include "tests/groups/group_lab.hpp"

namespace troupe::testing {
namespace {

struct executor_lab : one_node {
  executor_options hooked(failure_policy policy) const {
    return {.group = with({.workers = 2, .worker_class = remote_call("tally", 0, log)}),
            .on_start = remote_call("note", log, "start"),
            .on_shutdown = remote_call("note", log, "shutdown"),
            .on_failure = policy,
            .grace = patience};
  }

  /// What one worker has run, in order.
  texts history_of(int pid) const {
    std::ifstream lines(log);
    texts history;
    std::string word;
    for (int writer = 0; lines >> word >> writer;)
      if (writer == pid)
        history.push_back(word);
    return history;
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(executors, executor_lab)

BOOST_AUTO_TEST_CASE(run_starts_executes_and_shuts_down) {
  executor runner(*driver, hooked(failure_policy::restart_all));
  BOOST_TEST(runner.run<double>("sum") == std::vector(2, 3.0));
  for (const int pid : noted("made"))
    BOOST_TEST(history_of(pid) == (texts{"made", "start", "shutdown", "destroyed"}));
  BOOST_TEST(noted("made").size() == 2U);
  BOOST_TEST(free_cpus() == 4);
  thrown_by<std::logic_error>([&] { runner.execute("sum"); }, "not running");
}

BOOST_AUTO_TEST_CASE(run_throws_if_a_hook_fails_or_hangs) {
  executor misspelt(*driver, {.group = with({}), .on_shutdown = remote_call("flsuh")});
  thrown_by<remote_error>([&] { misspelt.run("note", log, "ran"); }, "no function \"flsuh\"");
  BOOST_TEST(noted("ran").size() == 1U);

  executor stuck(*driver,
                 {.group = with({.start_timeout = 8s}), .on_start = remote_call("hang", log)});
  thrown_by<std::runtime_error>([&] { stuck.run("nothing"); },
                                "start hook \"hang\" took more than 8 s");
  BOOST_TEST(free_cpus() == 4);
}

BOOST_AUTO_TEST_CASE(restart_all_replaces_every_worker) {
  executor runner(*driver, hooked(failure_policy::restart_all));
  runner.start();
  thrown_by<std::logic_error>([&] { runner.start(); }, "started already");
  const auto before = pids_of(runner.group());
  runner.execute("add", 1);
  BOOST_TEST(runner.execute<double>("sum_but_rank_one_dies_once", fired) == std::vector(2, 3.0));
  BOOST_TEST(runner.failures() == 1);
  BOOST_TEST(runner.execute<int>("count") == (ints{0, 0}));
  wait_for_death(before[0]);
  BOOST_TEST(noted("start").size() == 4U);
}

BOOST_AUTO_TEST_CASE(replace_failed_keeps_survivors_which_run_both_hooks) {
  executor runner(*driver, hooked(failure_policy::replace_failed));
  runner.start();
  runner.execute("add", 1);
  BOOST_TEST(runner.execute<double>("sum_but_rank_one_dies_once", fired) == std::vector(2, 3.0));
  BOOST_TEST(runner.failures() == 1);
  BOOST_TEST(runner.execute<int>("count") == (ints{1, 0}));
  const auto pids = pids_of(runner.group());
  BOOST_TEST(history_of(pids[0]) == (texts{"made", "start", "shutdown", "start"}));
  BOOST_TEST(history_of(pids[1]) == (texts{"made", "start"}));

  thrown_by<remote_error>([&] { runner.execute("sum_but_rank_one_throws"); }, "not today");
  BOOST_TEST(runner.execute<double>("sum") == std::vector(2, 3.0));
  BOOST_TEST(runner.failures() == 1);
  BOOST_TEST(pids_of(runner.group()) == pids);
}

BOOST_AUTO_TEST_CASE(a_survivor_that_will_not_leave_the_call_is_replaced_too) {
  executor runner(
      *driver,
      {.group = with({.workers = 2}), .on_failure = failure_policy::replace_failed, .grace = 50ms});
  runner.start();
  const auto before = pids_of(runner.group());
  runner.execute("hang_or_die_once", fired, log);
  BOOST_TEST(noted("hanging") == ints{before[0]});
  BOOST_TEST(runner.failures() == 1);
  wait_for_death(before[0]);
}

BOOST_AUTO_TEST_CASE(a_death_during_start_up_is_one_failure) {
  executor in_init(*driver, {.group = with({.init = remote_call("die_once", fired)})});
  BOOST_TEST(in_init.run<double>("sum") == std::vector{1.0});
  BOOST_TEST(in_init.failures() == 1);

  std::filesystem::remove(fired);
  executor in_hook(
      *driver, {.group = with({}), .on_start = remote_call("die_once", fired), .max_failures = 0});
  thrown_by<worker_lost>([&] { in_hook.start(); }, "that is failure 1, and max_failures is 0");
  BOOST_TEST(free_cpus() == 4);
}

BOOST_AUTO_TEST_CASE(one_failure_too_many_shuts_the_executor_down) {
  executor runner(*driver, {.group = with({.workers = 2, .init = remote_call("note", log, "init")}),
                            .max_failures = 1});
  thrown_by<worker_lost>([&] { runner.run("die"); }, "that is failure 2");
  BOOST_TEST(noted("init").size() == 4U);
  BOOST_TEST(free_cpus() == 4);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
