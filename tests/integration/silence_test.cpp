// Failures that are not a clean death.
#include "tests/integration/toy_cluster.hpp"

#include <boost/test/data/test_case.hpp>
#include <boost/test/unit_test.hpp>

#include <csignal>

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(silence, toy_cluster)

BOOST_DATA_TEST_CASE(a_frozen_worker_is_evicted_by_heartbeat_and_killed,
                     boost::unit_test::data::make({1, 2}), nodes) {
  start_nodes(nodes, quick_heartbeats());
  auto job = submit({{"job.workers", "3"}});
  const auto pids = pids_of(job.trains_on(3));
  job.steps_on();
  send_signal(pids[0], SIGSTOP);
  const auto lost = job.events.next("lost");
  BOOST_TEST(lost["pid"] == pids[0]);
  BOOST_TEST(lost["cause"] == "fell silent");
  wait_for_death(pids[0]);
  BOOST_TEST(std::ranges::includes(sorted(pids_of(job.trains_on(3))), sorted({pids[1], pids[2]})));
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(a_frozen_node_is_evicted_changes_nothing_when_it_wakes_and_joins_again) {
  start_nodes(2, quick_heartbeats());
  auto job = submit({{"job.workers", "2"}, {"job.cpus", "1"}});
  const auto pids = pids_of(job.trains_on(2));
  job.steps_on();
  agents[0]->signal(SIGSTOP);
  send_signal(pids[0], SIGSTOP);
  BOOST_TEST(job.events.next("lost")["pid"] == pids[0]);
  must_run({"scale", job.id, "1"});
  wait_until("one worker to train", [&] {
    const auto now = status(job.id);
    return now["state"] == "training" && now["workers"].size() == 1;
  });
  const auto generation = status(job.id)["generation"];

  send_signal(pids[0], SIGCONT);
  agents[0]->signal(SIGCONT);
  wait_for_death(pids[0]);
  wait_until("the node to answer", [&] { return status()["nodes"][0]["silent"] == false; });
  job.steps_on();
  BOOST_TEST(status(job.id)["generation"] == generation);
  must_run({"scale", job.id, "2"});
  BOOST_TEST(job.trains_on(2)["workers"][0]["node"] == "a");
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(the_last_holder_is_waited_for_and_goes_on_when_it_wakes) {
  start_nodes(1, quick_heartbeats());
  auto job = submit({{"job.workers", "1"}});
  const int pid = pids_of(job.trains_on(1))[0];
  send_signal(pid, SIGSTOP);
  status_saying(job, "no worker that holds the state answers");
  send_signal(pid, SIGCONT);
  job.steps_on();
  BOOST_TEST(job.events.all("lost").empty());
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_DATA_TEST_CASE(the_rank_whose_compute_hangs_is_replaced_and_not_those_that_wait_for_it,
                     boost::unit_test::data::make({1, 2}), nodes) {
  start_nodes(nodes);
  auto job = submit({{"job.workers", "3"}, {"job.step-timeout", "4s"}, {"job.cancel-grace", "4s"}});
  const auto pids = pids_of(job.trains_on(3));
  order("sleep-1");
  wait_until_fired("sleep-1");
  const auto lost = job.events.next("lost");
  BOOST_TEST(lost["pid"] == pids[1]);
  BOOST_TEST(contains(lost["cause"], "never entered the all-reduce"), lost);
  BOOST_TEST(std::ranges::includes(sorted(pids_of(job.trains_on(3))), sorted({pids[0], pids[2]})));
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(a_worker_whose_back_end_hangs_in_its_abort_is_killed_and_replaced) {
  start_nodes(1);
  order("stubborn");
  auto job = submit({{"job.workers", "3"}, {"job.step-timeout", "4s"}});
  const auto pids = pids_of(job.trains_on(3));
  job.steps_on();
  order("hang-in-abort-1");
  must_run({"drain", job.id, "2"});
  wait_until_fired("hang-in-abort-1");

  const auto lost = job.events.next("lost");
  BOOST_TEST(lost["pid"] == pids[1]);
  BOOST_TEST(contains(lost["cause"], "hung"), lost);
  wait_for_death(pids[1]);
  BOOST_TEST(pids_of(job.trains_on(2))[0] == pids[0]);
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(a_suspended_machine_loses_no_worker) {
  start_nodes(1, quick_heartbeats());
  auto job = submit({{"job.workers", "2"}, {"job.step-timeout", "3s"}});
  auto pids = pids_of(job.trains_on(2));
  pids.insert(pids.begin(), {supervisor->pid(), agents[0]->pid()});
  for (const int pid : pids)
    send_signal(pid, SIGSTOP);
  // The length of the suspension is the fault: it passes both deadlines.
  std::this_thread::sleep_for(std::chrono::seconds(4));
  for (const int pid : pids)
    send_signal(pid, SIGCONT);
  job.steps_on();
  job.steps_on();
  BOOST_TEST(status(job.id)["generation"] == 1);
}

BOOST_AUTO_TEST_CASE(an_agent_that_is_terminated_drains_its_workers_first) {
  start_nodes(2);
  auto job = submit({{"job.workers", "2"}});
  const auto pids = pids_of(job.trains_on(2));
  job.steps_on();
  agents[0]->signal(SIGTERM);
  BOOST_TEST(agents[0]->wait() == 0);
  BOOST_TEST(!is_alive(pids[0]));
  BOOST_TEST(job.trains_on(2)["workers"][0]["node"] == "b");
  job.steps_on();
  BOOST_TEST(job.events.all("lost").empty());
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
