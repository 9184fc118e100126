#include "tests/groups/group_lab.hpp"

#include <csignal>
#include <future>

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(lifecycle, one_node)

BOOST_AUTO_TEST_CASE(a_default_group_has_one_worker_with_one_cpu_and_can_start_again) {
  worker_group group(*driver, with({}));
  thrown_by<std::logic_error>([&] { group.execute("nothing"); }, "not started");
  group.start();
  thrown_by<std::logic_error>([&] { group.start(); }, "started already");
  BOOST_TEST(group.size() == 1);
  BOOST_TEST(free_cpus() == 3);
  const int first = group.execute_single<int>(0, "pid");

  group.shutdown();
  BOOST_TEST(!is_alive(first));
  BOOST_TEST(free_cpus() == 4);
  BOOST_TEST(status()["groups"].empty());
  thrown_by<std::logic_error>([&] { group.execute("nothing"); }, "shut down");
  thrown_by<std::logic_error>([&] { group.add_workers(1); }, "shut down");

  group.start();
  BOOST_TEST(group.execute_single<int>(0, "pid") != first);
}

BOOST_AUTO_TEST_CASE(shutdown_lets_calls_finish_within_the_grace_and_kills_the_rest) {
  const auto group = started({.workers = 2, .worker_class = remote_call("tally", 0, log)});
  const auto pids = pids_of(*group);
  const auto slow = group->execute_single_async(0, "wait_for_file", log, release);
  const auto stuck = group->execute_single_async(1, "hang", log);
  wait_for_notes("hanging", 1);
  auto ending = std::async(std::launch::async, [&] { group->shutdown(4s); });
  wait_until("the shutdown to begin", [&] { return !group->started(); });
  touch_release();
  ending.get();
  slow.get();
  thrown_by<worker_lost>([&] { stuck.get(); }, "was shut down");
  BOOST_TEST(noted("destroyed") == ints{pids[0]});
  BOOST_TEST(!is_alive(pids[1]));
}

BOOST_AUTO_TEST_CASE(the_class_and_the_hook_are_set_up_again_in_a_replacement) {
  const auto group = started(
      {.workers = 2, .worker_class = remote_call("tally", 40, log), .init = remote_call("add", 2)});
  const auto before = pids_of(*group);
  BOOST_TEST(group->execute<int>("add", 1) == (ints{43, 43}));
  BOOST_TEST(thrown_by<worker_lost>([&] { group->execute_single(0, "die"); }, "signal 9").rank() ==
             0);
  thrown_by<worker_lost>([&] { group->execute("add", 1); }, "rank 0 on node a is lost");
  BOOST_TEST(status()["groups"][0]["workers"][0]["state"] == "lost");
  BOOST_TEST(free_cpus() == 2, "a lost worker's CPU is kept for its replacement");

  group->replace_workers({0});
  BOOST_TEST(group->execute<int>("count") == (ints{42, 43}));
  BOOST_TEST(pids_of(*group)[1] == before[1]);
  BOOST_TEST(noted("made").size() == 3U);
  BOOST_TEST(free_cpus() == 2);
}

BOOST_AUTO_TEST_CASE(added_and_removed_workers_give_new_ranks) {
  const auto group = started({.init = remote_call("note", log, "hook")});
  group->add_workers(2);
  const auto pids = pids_of(*group);
  BOOST_TEST(noted("hook").size() == 3U);
  BOOST_TEST((group->execute_single<worker_ranks>(0, "ranks") == worker_ranks{0, 3, 0, 0, 3}));

  group->remove_workers({0});
  BOOST_TEST(!is_alive(pids[0]));
  BOOST_TEST(free_cpus() == 2);
  BOOST_TEST(group->execute<int>("pid") == (ints{pids[1], pids[2]}));
  BOOST_TEST((group->execute<worker_ranks>("ranks") ==
              std::vector<worker_ranks>{{0, 2, 0, 0, 2}, {1, 2, 0, 1, 2}}));
  thrown_by<input_error>([&] { group->remove_workers({2}); }, "there is no rank 2");
  thrown_by<input_error>([&] { group->remove_workers({0, 1}); }, "keeps one worker");
  thrown_by<input_error>([&] { group->add_workers(-1); }, "cannot add -1");
}

BOOST_AUTO_TEST_CASE(a_start_that_fails_says_why_and_leaves_nothing) {
  thrown_by<remote_error>([&] { started({.worker_class = remote_call("taly", 1, log)}); },
                          "did you mean \"tally\"");
  thrown_by<std::runtime_error>(
      [&] { started({.init = remote_call("hang", log), .start_timeout = 1s}); },
      "not ready within 1 s");
  worker_group missing(*driver, {.program = folder / "no-such-program"});
  thrown_by<worker_lost>([&] { missing.start(); }, "no-such-program");
  BOOST_TEST(!missing.started());
  BOOST_TEST(free_cpus() == 4);
}

BOOST_AUTO_TEST_CASE(the_death_of_the_driver_ends_the_workers_and_frees_what_they_reserved) {
  auto& owner = start_with({.argv = {TROUPE_GROUP_WORKER}, .env = env});
  owner.wait_for_line("started");
  const auto before = status();
  BOOST_TEST(before["nodes"][0]["free_resources"]["disk"] == 0);
  BOOST_TEST_REQUIRE(before["groups"][0]["workers"].size() == 2U);
  owner.signal(SIGKILL);
  for (const auto& each : before["groups"][0]["workers"])
    wait_for_death(each["pid"]);
  wait_until("the group to end", [&] { return status()["groups"].empty(); });
  BOOST_TEST(free_cpus() == 4);
  BOOST_TEST(driver->nodes().at(0).free_resources.at("disk") == 2);
}

BOOST_AUTO_TEST_CASE(what_a_worker_has_started_dies_with_its_agent) {
  auto& agent = start_agent("b", {"--cpus", "1", "--gpus", "", "--resource", "tape=1"});
  const auto group = started({.resources = {{"tape", 1}}});
  const int child = group->execute_single<int>(0, "fork");
  BOOST_TEST_REQUIRE(child > 0);
  BOOST_TEST(::kill(child, 0) == 0);
  agent.signal(SIGKILL);
  wait_for_death(child);
}

BOOST_AUTO_TEST_CASE(the_loss_of_the_supervisor_fails_calls_and_ends_the_workers) {
  const auto group = started({});
  const auto pids = pids_of(*group);
  const auto call = group->execute_async("hang", log);
  supervisor->signal(SIGKILL);
  thrown_by<worker_lost>([&] { call.get(); }, "with the supervisor");
  wait_for_death(pids[0]);
  thrown_by<std::runtime_error>([&] { group->replace_workers({0}); }, "lost the supervisor");
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_CASE(a_frozen_worker_and_the_workers_of_a_dead_node_are_lost) {
  group_lab lab("heartbeat-interval = 100ms\nconnection-timeout = 4s\n");
  lab.start_agent("a", {"--cpus", "2"});
  auto& node = lab.start_agent("b", {"--cpus", "1"});
  const auto group = lab.started({.workers = 2, .place = placement::spread});
  const auto pids = pids_of(*group);
  send_signal(pids[0], SIGSTOP);
  thrown_by<worker_lost>([&] { group->execute_single(0, "hang", lab.log); }, "no sign of life");
  wait_for_death(pids[0]);
  node.signal(SIGKILL);
  thrown_by<worker_lost>([&] { group->execute_single(1, "hang", lab.log); }, "rank 1 on node b");

  group->replace_workers({0, 1});
  BOOST_TEST(group->workers().at(1).node() == "a");
  BOOST_TEST(group->execute<std::string>("label", "", 1) == (texts{"0", "1"}));
  BOOST_TEST(lab.driver->nodes().size() == 1U);
}

} // namespace troupe::testing
