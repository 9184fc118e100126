#include "tests/commands/toy_job.hpp"

#include <csignal>

using namespace troupe::testing;

BOOST_FIXTURE_TEST_SUITE(the_cluster_commands, toy_job)

BOOST_AUTO_TEST_CASE(an_agent_offers_what_it_declares_and_both_end_cleanly) {
  auto& supervisor = start_supervisor();
  env.erase("TROUPE_SUPERVISOR");
  auto& agent = start_agent("b", {"--cpus=1.5", "--gpus", "none", "--resource", "disk=2"});
  const auto node = status()["nodes"].at(0);
  BOOST_TEST(node["name"] == "b");
  BOOST_TEST(node["cpus"] == 1.5);
  BOOST_TEST(node["resources"]["disk"] == 2);
  agent.signal(SIGTERM);
  BOOST_TEST(agent.wait() == 0);
  supervisor.signal(SIGINT);
  BOOST_TEST(supervisor.wait() == 0);
  check_refused({"status", "--supervisor", address}, "refused", 1);
}

BOOST_AUTO_TEST_CASE(several_supervisors_are_listed_and_each_way_of_naming_one_works) {
  start_supervisor();
  const auto first = address;
  auto& second = start_supervisor();
  folder.write("cluster.ini", "[supervisor]\naddress = " + first + "\n");
  BOOST_TEST(status()["supervisor"] == address);
  BOOST_TEST(holds(must_run({"status", "--supervisor=" + first}), first));
  BOOST_TEST(holds(must_run({"status", "--config-file", "cluster.ini"}), first));

  env.erase("TROUPE_SUPERVISOR");
  check_refused({"status"}, first);
  check_refused({"cancel"}, address);
  second.signal(SIGKILL);
  second.wait();
  BOOST_TEST(status()["supervisor"] == first);
}

BOOST_AUTO_TEST_CASE(another_key_is_refused_with_the_mend) {
  start_supervisor();
  env["TROUPE_HOME"] = folder / "another-home";
  check_refused({"status"}, "copy cluster.key");
  check_refused({"agent"}, "copy cluster.key", 1);
}

BOOST_AUTO_TEST_CASE(a_job_need_not_be_named_while_it_is_the_only_one_that_runs) {
  start_supervisor();
  start_agent("a");
  check_refused({"wait"}, "has no job");
  check_refused({"status", "7"}, "7");
  const auto first = must_run({"run", "job.ini", "--detach"});
  BOOST_TEST(holds(must_run({"wait"}), "job " + first + " completed"));
  check_refused({"scale", "3"}, "completed", 1);

  const auto second = must_run({"run", "endless.ini", "--detach", "--out", "out"});
  pids_once_training();
  check_refused({"drain", "9"}, "9");
  BOOST_TEST(holds(must_run({"cancel"}), "job " + second + " was cancelled"));
  check_refused({"wait"}, "name one: " + first + " " + second);
  BOOST_TEST(holds(must_run({"cancel", first}), "had already completed"));
}

BOOST_AUTO_TEST_CASE(run_says_why_it_waits_and_fails_when_its_supervisor_dies) {
  auto& supervisor = start_supervisor();
  auto& running = start({"run", "job.ini"});
  running.wait_for_line("node");
  supervisor.signal(SIGKILL);
  BOOST_TEST(running.wait() == 1);
  BOOST_TEST(holds(running.err(), "supervisor"));
}

BOOST_AUTO_TEST_CASE(run_joins_no_cluster_that_is_not_named) {
  start_supervisor();
  env.erase("TROUPE_SUPERVISOR");
  BOOST_TEST(holds(must_run({"run", "job.ini"}), " --supervisor 127.0.0.1:"));
  BOOST_TEST(status()["jobs"].empty());
}

BOOST_AUTO_TEST_SUITE_END()
