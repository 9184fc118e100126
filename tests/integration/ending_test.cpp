// Whatever ends a job, its steps are saved, or their loss is told.
#include "tests/integration/toy_cluster.hpp"

#include <boost/test/data/test_case.hpp>
#include <boost/test/unit_test.hpp>

#include <csignal>

namespace troupe::testing {
namespace {

struct slow_disk_cluster : toy_cluster {
  slow_disk_cluster() { use_faulty_disk(); }

  static bool saved_its_last_step(event_follower& events) {
    const auto checkpoints = events.all("checkpoint");
    return !checkpoints.empty() && checkpoints.back()["step"] == events.all("step").back()["step"];
  }

  /// On the slow disk its checkpoint takes longer than every deadline that it has.
  settings large_job{{"job.workers", "1"},
                     {"job.model", "mlp"},
                     {"model.hidden", "32768"},
                     {"job.cancel-grace", "1s"},
                     {"job.step-timeout", "4s"}};
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(endings, slow_disk_cluster)

BOOST_AUTO_TEST_CASE(ctrl_c_waits_for_a_checkpoint_that_is_moving) {
  auto& command = start({"run", write_job(large_job), "--out", "out"});
  event_follower events(folder / "out");
  events.next("step");
  order("slow-disk");
  command.signal(SIGINT);
  wait_until_fired("slow-disk");
  BOOST_TEST(command.wait() == 130);
  BOOST_TEST_REQUIRE(saved_its_last_step(events), command.transcript());
  const std::filesystem::path saved = events.all("checkpoint").back()["path"].get<std::string>();
  BOOST_TEST(file_size(folder / "out" / saved / "state.safetensors") > 6U << 20U);
}

BOOST_AUTO_TEST_CASE(an_agent_with_the_last_holder_waits_for_a_slow_checkpoint) {
  start_nodes(1);
  auto job = submit(large_job);
  job.steps_on();
  order("slow-disk");
  agents[0]->signal(SIGTERM);
  wait_until_fired("slow-disk");
  BOOST_TEST(agents[0]->wait() == 0, agents[0]->transcript());
  BOOST_TEST(saved_its_last_step(job.events));
}

BOOST_AUTO_TEST_CASE(daemons_that_stop_together_lose_nothing_and_the_pause_counts_in_full) {
  start_nodes(1, {"--state", "state"});
  auto job = submit(large_job);
  job.steps_on();
  order("slow-disk");
  agents[0]->signal(SIGTERM);
  wait_until_fired("slow-disk");
  supervisor->signal(SIGTERM);
  BOOST_TEST(agents[0]->wait() == 0, agents[0]->transcript());
  BOOST_TEST(supervisor->wait() == 0, supervisor->transcript());
  BOOST_TEST_REQUIRE(saved_its_last_step(job.events));
  const double stopped = job.events.all("step").back()["time"];
  lift("slow-disk");
  start_nodes(1, {"--state", "state"});
  job.events.next("adopted");
  const auto resumed = job.events.next("resumed");
  BOOST_TEST(resumed["pause_ms"].get<double>() / 1000 == resumed["time"].get<double>() - stopped,
             boost::test_tools::tolerance(0.1));
}

BOOST_DATA_TEST_CASE(a_daemon_that_cannot_save_names_the_lost_steps_and_fails,
                     boost::unit_test::data::make({true, false}), is_agent) {
  start_nodes(1);
  auto job = submit({{"job.workers", "1"}});
  job.steps_on();
  job.steps_on();
  order("full-disk");
  auto& daemon = is_agent ? *agents[0] : *supervisor;
  daemon.signal(SIGTERM);
  wait_until_fired("full-disk");
  BOOST_TEST(daemon.wait() == 1);
  BOOST_TEST(contains(daemon.err(), "steps 1 to "), daemon.transcript());
}

BOOST_DATA_TEST_CASE(a_warning_signal_to_all_processes_takes_a_checkpoint_and_ends_none,
                     boost::unit_test::data::make({SIGUSR1, SIGUSR2}), warning) {
  auto& command = start({"run", write_job({{"job.workers", "2"}}), "--out", "out"});
  event_follower events(folder / "out");
  events.next("step");
  for (const int pid : live_descendants())
    send_signal(pid, warning);
  const auto saved = events.next("checkpoint")["step"];
  events.next("step", [&](const json& event) { return event["step"] > saved; });
  BOOST_TEST(events.all("lost").empty());
  BOOST_TEST(!command.has_exited());
}

BOOST_AUTO_TEST_CASE(a_job_whose_only_agent_dies_goes_on_from_its_checkpoint_on_another_node) {
  start_nodes(1, quick_heartbeats());
  auto job = submit({{"job.workers", "1"}});
  job.steps_on();
  must_run({"checkpoint", job.id});
  const auto saved = job.events.next("checkpoint")["step"];
  job.steps_on();
  start_agent("b");
  agents[0]->signal(SIGKILL);
  job.events.next("notice", [&](const json& event) {
    return contains(event["message"], "the checkpoint of step " + saved.dump());
  });
  const auto ranked = job.trains_on(1);
  BOOST_TEST(ranked["workers"][0]["node"] == "b");
  BOOST_TEST(ranked["step"] == saved);
}

BOOST_DATA_TEST_CASE(deleted_checkpoints_are_made_up_for,
                     boost::unit_test::data::make({"", "checkpoints"}), part) {
  start_nodes(1);
  order("slow");
  auto job = submit({{"job.workers", "1"}});
  job.steps_on();
  const std::filesystem::path first = must_run({"checkpoint", job.id});
  std::filesystem::remove_all(job.out / part);
  wait_until("another checkpoint", [&] {
    const auto events = event_follower(job.out).all("checkpoint");
    return events.size() == 2 && exists(job.out / events[1]["path"].get<std::string>());
  });
  BOOST_TEST(!exists(first));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
