// Several jobs on one cluster: each gets its share, and keeps its trouble to itself.
#include "tests/integration/toy_cluster.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>
#include <fcntl.h>
#include <set>

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(neighbours, toy_cluster)

BOOST_AUTO_TEST_CASE(a_running_job_gets_a_lost_place_back_before_a_waiting_one) {
  start_nodes(0);
  start_agent("a", {"--cpus", "2"});
  const settings whole_node{{"job.workers", "2"}, {"job.min-workers", "2"}, {"job.cpus", "1"}};
  auto running = submit(whole_node);
  const auto pids = pids_of(running.trains_on(2));
  auto waiting = submit(whole_node);
  status_saying(waiting, "0 of 2 workers");
  send_signal(pids[1], SIGKILL);
  running.events.next("lost");
  running.trains_on(2);
  running.steps_on();
  BOOST_TEST(status(waiting.id)["workers"].empty());
  must_run({"cancel", running.id});
  waiting.trains_on(2);
}

BOOST_AUTO_TEST_CASE(jobs_spread_over_idle_nodes) {
  start_nodes(3);
  std::set<std::string> nodes;
  order("slow");
  for (int count = 0; count < 3; ++count)
    nodes.insert(submit({{"job.workers", "1"}}).trains_on(1)["workers"][0]["node"]);
  BOOST_TEST(nodes.size() == 3U);
}

BOOST_AUTO_TEST_CASE(a_worker_moves_to_a_node_that_joins_and_no_step_is_lost) {
  start_nodes(1);
  order("slow");
  auto job = submit({{"job.workers", "2"}});
  job.trains_on(2);
  start_agent("b");
  BOOST_TEST(job.trains_on(2)["workers"][1]["node"] == "b");
  job.steps_on();
  BOOST_TEST(job.events.all("lost").empty());
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(disks_that_hang_hold_up_neither_status_nor_another_job) {
  use_faulty_disk();
  start_nodes(1);
  order("slow");
  for (const auto* out : {"hung/1", "hung/2"})
    submit({{"job.workers", "1"}}, {"--out", folder / out}).trains_on(1);
  auto sound = submit({{"job.workers", "2"}});
  const auto pids = pids_of(sound.trains_on(2));
  order("hung-disk");
  wait_until_fired("hung-disk");
  BOOST_TEST(status()["jobs"].size() == 3U);
  send_signal(pids[1], SIGKILL);
  sound.events.next("lost");
  sound.trains_on(2);
  lift("hung-disk");
}

BOOST_AUTO_TEST_CASE(a_job_whose_out_was_deleted_and_taken_leaves_the_new_owner_alone) {
  start_nodes(1);
  order("hold-at-20");
  auto first = submit({{"job.workers", "1"}});
  wait_until_fired("hold-at-20");
  // In one move, so that the first job has no moment in which to restore its folder.
  auto second = submit({{"job.workers", "1"}, {"job.steps", "5"}});
  second.end();
  const auto events = read_file(second.out / "events.jsonl");
  BOOST_TEST_REQUIRE(
      ::renameat2(AT_FDCWD, second.out.c_str(), AT_FDCWD, first.out.c_str(), RENAME_EXCHANGE) == 0);
  std::filesystem::remove_all(second.out);
  wait_until("another folder", [&] { return status(first.id)["out"] != first.out.string(); });
  lift("hold-at-20");
  const std::string moved = status(first.id)["out"];
  BOOST_TEST(must_run({"checkpoint", first.id}).starts_with(moved + "/"));
  BOOST_TEST(event_follower(moved).next("step")["step"] == 1);
  BOOST_TEST(read_file(first.out / "events.jsonl") == events);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
