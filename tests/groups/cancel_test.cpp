#include "tests/groups/group_lab.hpp"

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(cancelling, one_node)

BOOST_AUTO_TEST_CASE(cancelling_queued_and_running_calls_keeps_a_worker_that_was_set_up_once) {
  const auto group = started({.worker_class = remote_call("tally", 5, log)});
  const auto pids = pids_of(*group);
  const auto running = group->execute_async("wait_for_stop", log);
  const auto queued = group->execute_async<int>("add", 100);
  const auto forced = group->execute_async<int>("add", 1000);
  const auto kept = group->execute_async<int>("add", 1);
  wait_for_notes("waiting", 1);

  queued.cancel();
  forced.cancel_by_force();
  thrown_by<call_cancelled>([&] { queued.get(); }, "\"add\" was cancelled");
  thrown_by<call_cancelled>([&] { forced.get(); }, "\"add\" was cancelled");
  BOOST_TEST(!running.ready());
  running.cancel();
  thrown_by<call_cancelled>([&] { running.get(); }, "cancelled in rank 0");

  BOOST_TEST(kept.get() == ints{6});
  kept.cancel_by_force();
  BOOST_TEST(kept.get() == ints{6});
  BOOST_TEST(noted("made") == pids);
}

BOOST_AUTO_TEST_CASE(force_replaces_only_the_worker_that_does_not_stop) {
  const auto group = started({.workers = 2, .worker_class = remote_call("tally", 5, log)});
  const auto before = pids_of(*group);
  group->execute("add", 1);
  const auto polite = group->execute_single_async(1, "tidy_up_after_stop", log);
  const auto stuck = group->execute_single_async(0, "hang", log);
  const auto behind = group->execute_single_async(0, "nothing");
  wait_for_notes("hanging", 1);
  wait_for_notes("waiting", 1);

  polite.cancel_by_force();
  BOOST_TEST(noted("tidied") == ints{before[1]});
  stuck.cancel_by_force(50ms);
  thrown_by<call_cancelled>([&] { stuck.get(); }, "\"hang\" was cancelled");
  thrown_by<worker_lost>([&] { behind.get(); }, "was killed to cancel \"hang\"");
  wait_for_death(before[0]);
  BOOST_TEST(group->execute<int>("count") == (ints{5, 6}));
  BOOST_TEST(pids_of(*group)[1] == before[1]);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
