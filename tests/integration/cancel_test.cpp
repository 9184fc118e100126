#include "tests/integration/toy_cluster.hpp"

#include <boost/test/data/test_case.hpp>
#include <boost/test/unit_test.hpp>

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(cancel, toy_cluster)

BOOST_DATA_TEST_CASE(a_stuck_rank_is_killed_and_those_that_waited_for_it_take_the_next_job,
                     boost::unit_test::data::make({1, 2}) ^
                         boost::unit_test::data::make({"sleep-1", "spin-1"}),
                     nodes, fault) {
  start_nodes(nodes);
  auto job = submit({{"job.workers", "3"}, {"job.cancel-grace", "3s"}});
  const auto pids = pids_of(job.trains_on(3));
  order(fault);
  wait_until_fired(fault);
  must_run({"cancel", job.id});
  BOOST_TEST(!is_alive(pids[1]));
  const auto lost = job.events.all("lost");
  BOOST_TEST_REQUIRE(lost.size() == 1U);
  BOOST_TEST(contains(lost[0]["cause"], "job.cancel-grace"));
  BOOST_TEST(job.end()["state"] == "cancelled");

  wait_until("a warm replacement", [&] {
    size_t idle = 0;
    for (const auto& node : json(status()["nodes"]))
      idle += node["idle_pids"].size();
    return idle == 3;
  });
  auto next = submit({{"job.workers", "3"}, {"job.steps", "20"}});
  BOOST_TEST(std::ranges::includes(sorted(pids_of(next.trains_on(3))), sorted({pids[0], pids[2]})));
  BOOST_TEST(next.end()["state"] == "completed");
}

BOOST_AUTO_TEST_CASE(a_model_that_heeds_its_stop_token_keeps_its_process) {
  start_nodes(1);
  auto job = submit({{"job.workers", "2"}, {"job.cancel-grace", "1h"}});
  const auto pids = pids_of(job.trains_on(2));
  order("hold-0");
  wait_until_fired("hold-0");
  must_run({"cancel", job.id});
  BOOST_TEST(job.events.all("lost").empty());
  BOOST_TEST(sorted(status()["nodes"][0]["idle_pids"]) == sorted(pids));
}

BOOST_AUTO_TEST_CASE(a_job_is_cancelled_while_a_worker_sleeps_in_building_its_model) {
  start_nodes(1);
  order("sleep-prepare");
  auto job =
      submit({{"job.workers", "1"}, {"job.model", "slow-starter"}, {"job.cancel-grace", "0"}});
  wait_until_fired("sleep-prepare");
  const int sleeper = pids_of(status(job.id)).at(0);
  must_run({"cancel", job.id});
  BOOST_TEST(!is_alive(sleeper));
  BOOST_TEST(job.end()["state"] == "cancelled");
}

BOOST_AUTO_TEST_CASE(a_job_that_waits_for_a_node_says_so_and_can_be_cancelled) {
  start_nodes(0);
  auto job = submit({{"job.workers", "2"}});
  status_saying(job, "the cluster has no node");
  must_run({"cancel", job.id});
  BOOST_TEST(job.end()["state"] == "cancelled");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
