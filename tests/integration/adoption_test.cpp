// The loss of the supervisor.
#include "tests/integration/toy_cluster.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>

namespace troupe::testing {
namespace {

struct durable_cluster : toy_cluster {
  durable_cluster() {
    use_faulty_disk();
    start_nodes(2, {"--state", "state"});
  }

  void kill_supervisor() const {
    supervisor->signal(SIGKILL);
    supervisor->wait();
  }

  void restart_supervisor() {
    const auto before = address;
    supervisor = &start_supervisor({"--state", "state"});
    BOOST_TEST_REQUIRE(address == before);
  }

  /// Lets a job that is held at step 20 train on to step 500, which the supervisor cannot help.
  void train_from_20_to_500() const {
    lift("hold-at-20");
    wait_until_fired("hold-at-500");
  }

  toy_job held_job(settings changes) {
    order("hold-at-20");
    order("hold-at-500");
    changes["job.workers"] = "3";
    auto job = submit(changes);
    job.trains_on(3);
    wait_until_fired("hold-at-20");
    return job;
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(adoption, durable_cluster)

BOOST_AUTO_TEST_CASE(a_job_trains_through_a_restart_and_its_events_arrive_late) {
  auto job = held_job({{"job.steps", "600"}});
  auto& follower = start({"wait", job.id});
  follower.wait_for_line("20/600");
  kill_supervisor();
  train_from_20_to_500();
  restart_supervisor();
  job.events.next("step", [](const json& event) { return event["step"] == 500; });
  lift("hold-at-500");
  BOOST_TEST(follower.wait() == 0, follower.transcript());
  BOOST_TEST(job.events.all("ranked").size() == 1U);
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(a_job_trains_through_a_frozen_supervisor) {
  auto job = held_job({{"job.steps", "600"}});
  supervisor->signal(SIGSTOP);
  train_from_20_to_500();
  supervisor->signal(SIGCONT);
  lift("hold-at-500");
  BOOST_TEST(job.end()["state"] == "completed");
  BOOST_TEST(job.events.all("ranked").size() == 1U);
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(a_job_that_ends_in_the_gap_keeps_its_model_and_its_result) {
  order("hold-evaluation");
  auto job = held_job({{"job.steps", "100"}});
  kill_supervisor();
  lift("hold-at-20");
  wait_until_fired("hold-evaluation");
  lift("hold-evaluation");
  restart_supervisor();
  BOOST_TEST(job.end()["state"] == "completed");
  BOOST_TEST(job.events.all("evaluated").size() == 1U);
  BOOST_TEST(largest_difference(read_safetensors(job.model_file()), plain_result(job)["weights"]) <
             1e-4);

  BOOST_TEST(run({"wait", job.id}).status == 0);
  const auto before = status(job.id);
  kill_supervisor();
  restart_supervisor();
  BOOST_TEST(status(job.id)["step"] == 100);
  BOOST_TEST(status(job.id)["loss"] == before["loss"]);
  BOOST_TEST(status(job.id)["history"]["checkpoint_step"] == before["history"]["checkpoint_step"]);
  BOOST_TEST(run({"wait", job.id}).status == 0);
  BOOST_TEST(submit({{"job.workers", "1"}}).id != job.id);
}

BOOST_AUTO_TEST_CASE(a_worker_that_dies_in_the_gap_is_replaced_afterwards) {
  auto job = submit({{"job.workers", "3"}});
  const auto pids = pids_of(job.trains_on(3));
  job.steps_on();
  kill_supervisor();
  send_signal(pids[0], SIGKILL);
  wait_for_death(pids[0]);
  restart_supervisor();
  BOOST_TEST(contains(job.events.next("lost")["cause"], "signal 9"));
  BOOST_TEST(std::ranges::includes(sorted(pids_of(job.trains_on(3))), sorted({pids[1], pids[2]})));
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(a_restart_in_the_middle_of_a_regroup_finishes_it) {
  auto job = submit({{"job.workers", "3"}});
  const auto pids = pids_of(job.trains_on(3));
  job.steps_on();
  send_signal(pids[1], SIGSTOP);
  must_run({"drain", job.id, "2"});
  status_saying(job, "waiting for rank 1");
  kill_supervisor();
  send_signal(pids[1], SIGCONT);
  restart_supervisor();
  const auto ranked = job.trains_on(2);
  BOOST_TEST(pids_of(ranked) == (std::vector{pids[0], pids[1]}));
  BOOST_TEST(ranked["generation"] > 1);
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(a_supervisor_without_the_state_gets_the_nodes_and_no_stray_worker) {
  auto job = submit({{"job.workers", "2"}});
  const auto pids = pids_of(job.trains_on(2));
  kill_supervisor();
  start({"supervisor", "--listen", address}).wait_for_line("listening on");
  std::ranges::for_each(pids, wait_for_death);
  wait_until("both nodes", [&] { return status()["nodes"].size() == 2; });
  BOOST_TEST(submit({{"job.workers", "2"}, {"job.steps", "5"}}).end()["state"] == "completed");
}

BOOST_AUTO_TEST_CASE(a_state_folder_serves_one_supervisor) {
  const arguments second{"supervisor", "--listen", "127.0.0.1:0", "--state", "state"};
  BOOST_TEST(contains(run(second).err, "another supervisor keeps its state"));
}

BOOST_AUTO_TEST_CASE(damaged_records_are_named_and_cost_no_other_job_its_workers) {
  auto job = submit({{"job.workers", "2"}});
  job.trains_on(2);
  kill_supervisor();
  folder.write("state/jobs/7.json", "{\"version\": 1, ");
  folder.write("state/cluster.json", "");
  restart_supervisor();
  job.events.next("adopted");
  job.steps_on();
  BOOST_TEST(job.events.all("ranked").size() == 1U);
  for (const std::string name : {"7.json", "cluster.json"})
    BOOST_TEST(contains(supervisor->err(), name + " is damaged"), supervisor->transcript());
}

BOOST_AUTO_TEST_CASE(on_a_full_disk_the_old_record_stays_and_revives_no_evicted_worker) {
  auto job = submit({{"job.workers", "2"}});
  const auto pids = pids_of(job.trains_on(2));
  job.steps_on();
  order("full-state");
  // With its agent stopped, nobody can kill it.
  agents[0]->signal(SIGSTOP);
  send_signal(pids[0], SIGSTOP);
  job.events.next("lost");
  const auto generation = job.trains_on(1)["generation"];
  wait_until_fired("full-state");
  kill_supervisor();
  send_signal(pids[0], SIGCONT);
  restart_supervisor();
  job.events.next("adopted");
  const auto ranked = job.trains_on(1);
  BOOST_TEST(pids_of(ranked) == std::vector{pids[1]});
  BOOST_TEST(ranked["generation"] > generation);
  agents[0]->signal(SIGCONT);
  lift("full-state");
  wait_until("a new record", [&] {
    return std::distance(std::filesystem::directory_iterator(folder / "state/jobs"), {}) == 1;
  });
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
