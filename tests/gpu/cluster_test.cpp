// Jobs on nodes with simulated GPUs: who gets which, and who goes when one fails.
#include "tests/integration/toy_cluster.hpp"

#include <boost/test/data/test_case.hpp>
#include <boost/test/unit_test.hpp>

#include <csignal>

namespace troupe::testing {
namespace {

struct gpu_cluster : toy_cluster {
  gpu_cluster() {
    env["TROUPE_CUDA_MODULE"] = TROUPE_SIMULATED_GPU;
    env["TMPDIR"] = folder.path();
  }

  /// The simulation knows a card by its number, so no two nodes should have the same.
  child_process& start_node(const std::string& name, const std::string& gpus) {
    env["SIMULATED_HOST"] = name;
    return start_agent(name, {"--gpus", gpus});
  }

  toy_job submit_to_gpus(settings changes = {}) {
    changes.insert({{"job.program", TROUPE_CHECK_WORKER},
                    {"job.model", "mlp"},
                    {"job.device", "auto"},
                    {"job.eval-every", "auto"}});
    return submit(changes);
  }
};

/// Each worker's node and GPU, by rank: "a0 a1 b2".
std::string places_in(const json& ranked) {
  std::string places;
  for (const auto& worker : ranked["workers"])
    places +=
        (places.empty() ? "" : " ") + worker["node"].get<std::string>() + worker["gpus"][0].dump();
  return places;
}

void check_no_step_is_lost(toy_job& job, size_t lost_workers) {
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
  BOOST_TEST(job.events.all("lost").size() == lost_workers, json(job.events.all("lost")));
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(spoilt_gpus, gpu_cluster)

BOOST_AUTO_TEST_CASE(a_card_with_bad_memory_costs_no_step_and_is_out_until_its_agent_restarts) {
  start_supervisor();
  auto& agent = start_node("a", "0,1,2,3");
  auto job = submit_to_gpus({{"job.workers", "3"}});
  BOOST_TEST(places_in(job.trains_on(3)) == "a0 a1 a2");
  order("ecc-0");
  BOOST_TEST(job.events.next("lost")["cause"] == "lost GPU 0: uncorrectable ECC error encountered");
  BOOST_TEST(places_in(job.trains_on(3)) == "a1 a2 a3");
  must_run({"scale", job.id, "4"});
  status_saying(
      job, "3 of 4 workers; no node has 1 GPU free for another worker; GPU 0 of node a is out");
  BOOST_TEST(status()["nodes"][0]["failed_gpus"] == json::array({0}));
  check_no_step_is_lost(job, 1);

  must_run({"cancel", job.id});
  auto next = submit_to_gpus();
  BOOST_TEST(places_in(next.trains_on(3)) == "a1 a2 a3");
  must_run({"cancel", next.id});
  lift("ecc-0");
  agent.signal(SIGTERM);
  agent.wait();
  start_node("a", "0,1,2,3");
  BOOST_TEST(places_in(submit_to_gpus().trains_on(4)) == "a0 a1 a2 a3");
}

BOOST_AUTO_TEST_CASE(a_card_that_is_bad_from_the_start_is_passed_over) {
  start_supervisor();
  start_node("a", "0,1,2");
  order("ecc-1");
  auto job = submit_to_gpus({{"job.workers", "2"}});
  BOOST_TEST(places_in(job.trains_on(2)) == "a0 a2");
  check_no_step_is_lost(job, 1);
}

BOOST_AUTO_TEST_CASE(a_newcomer_whose_gpu_has_no_room_for_nccl_is_dropped_at_once) {
  start_supervisor();
  start_node("a", "0");
  auto job = submit_to_gpus();
  job.steps_on();
  env["SIMULATED_GPU_BYTES"] = "1000000";
  start_node("b", "1");
  must_run({"scale", job.id, "2"});
  const auto cause = job.events.next("lost")["cause"];
  BOOST_TEST(contains(cause, "could not take over the state: NCCL failed in connecting"), cause);
  BOOST_TEST(contains(cause, "out of memory"), cause);
  BOOST_TEST(job.trains_on(1)["generation"] == 3);
}

BOOST_AUTO_TEST_CASE(a_job_whose_last_gpu_fails_ends_and_says_why) {
  start_supervisor();
  start_node("a", "0");
  auto job = submit_to_gpus();
  job.steps_on();
  order("ecc-0");
  const auto end = job.end();
  BOOST_TEST(end["state"] == "failed");
  BOOST_TEST(contains(end["reason"], "no GPU is left for it: GPU 0 of node a is out"), end);
}

BOOST_AUTO_TEST_CASE(an_error_in_a_destructor_is_still_told_as_the_cards) {
  start_supervisor();
  start_node("a", "0,1");
  auto job = submit_to_gpus();
  order("stray-in-destructor-" + std::to_string(pids_of(job.trains_on(2))[1]));
  BOOST_TEST(contains(job.events.next("lost")["cause"], "lost GPU 1: an illegal memory access"));
  check_no_step_is_lost(job, 1);
}

BOOST_AUTO_TEST_CASE(a_step_that_spoils_every_gpu_that_runs_it_ends_the_job_with_a_checkpoint) {
  start_supervisor();
  start_node("a", "0,1");
  order("stray-on-rank-0-at-20");
  auto job = submit_to_gpus();
  const auto end = job.end();
  BOOST_TEST(contains(end["reason"], "the model spoilt a GPU twice in one step"), end);
  BOOST_TEST(job.events.all("lost").size() == 2U);
  BOOST_TEST(job.events.all("checkpoint").back()["step"] == 20);
  // The cards are not to blame, so the next job gets them.
  lift("stray-on-rank-0-at-20");
  BOOST_TEST(places_in(submit_to_gpus().trains_on(2)) == "a0 a1");
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(gpu_placement, gpu_cluster)

BOOST_AUTO_TEST_CASE(a_lost_node_is_waited_for_and_no_gpu_doubles_up_also_after_a_restart) {
  const arguments durable{"--state", folder / "state"};
  auto& first = start_supervisor(durable);
  start_node("a", "0,1");
  auto& lost = start_node("b", "2,3");
  auto job = submit_to_gpus();
  job.trains_on(4);
  lost.signal(SIGKILL);
  BOOST_TEST(places_in(job.trains_on(2)) == "a0 a1");
  status_saying(job, "2 of 4 workers; no node has 1 GPU free");

  first.signal(SIGKILL);
  first.wait();
  start({"supervisor", "--listen", address, durable[0], durable[1]}).wait_for_line("listening on");
  status_saying(job, "2 of 4 workers; no node has 1 GPU free");
  start_node("b", "2,3");
  BOOST_TEST(places_in(job.trains_on(4)) == "a0 a1 b2 b3");
  check_no_step_is_lost(job, 2);
}

BOOST_AUTO_TEST_CASE(the_replacement_of_a_worker_that_leaves_gets_that_workers_gpu) {
  start_supervisor();
  start_node("a", "0,1,2");
  auto job = submit_to_gpus();
  const auto before = pids_of(job.trains_on(3));
  send_signal(before[2], SIGTERM);
  const auto after = job.trains_on(3);
  BOOST_TEST(places_in(after) == "a0 a1 a2");
  BOOST_TEST(pids_of(after)[2] != before[2]);
  check_no_step_is_lost(job, 0);
}

BOOST_AUTO_TEST_CASE(workers_share_only_as_far_as_asked_and_never_with_another_job) {
  start_supervisor();
  start_node("a", "0,1");
  auto job = submit_to_gpus({{"job.workers", "4"}});
  const auto four = job.trains_on(4);
  BOOST_TEST(places_in(four) == "a0 a0 a1 a1");
  must_run({"scale", job.id, "2"});
  BOOST_TEST(places_in(job.trains_on(2)) == "a0 a1");

  auto second = submit_to_gpus();
  status_saying(second, "0 of 2 workers are ready; no node has 1 GPU free");
  must_run({"cancel", job.id});
  // Warm workers, each on the GPU that it had.
  const auto warm = pids_of(second.trains_on(2));
  BOOST_TEST(warm == (std::vector{pids_of(four)[0], pids_of(four)[2]}));
}

BOOST_AUTO_TEST_CASE(an_idle_worker_makes_way_for_a_new_process_on_its_gpu) {
  start_supervisor();
  start_node("a", "0");
  auto job = submit_to_gpus();
  const int idle = pids_of(job.trains_on(1))[0];
  must_run({"cancel", job.id});
  BOOST_TEST(is_alive(idle));
  submit_to_gpus({{"job.program", TROUPE_TEST_WORKER}}).trains_on(1);
  wait_for_death(idle);
}

BOOST_AUTO_TEST_CASE(mig_instances_of_one_gpu_train_together) {
  start_supervisor();
  env["LD_LIBRARY_PATH"] = FAKE_NVML_FOLDER;
  env["CUDA_VISIBLE_DEVICES"] = "MIG-one,MIG-two";
  start_agent("a");
  auto job = submit_to_gpus();
  BOOST_TEST(places_in(job.trains_on(2)) == "a0 a1");
  check_no_step_is_lost(job, 0);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(gpu_links, gpu_cluster)

BOOST_DATA_TEST_CASE(the_node_whose_links_fail_is_the_one_that_goes,
                     boost::unit_test::data::make({"a", "b"}), bad) {
  start_supervisor();
  start_node("a", "0,1");
  start_node("b", "2");
  start_node("c", "3");
  auto job = submit_to_gpus();
  job.trains_on(4);
  order(std::string("cut-") + bad);
  const bool first = bad == std::string("a");
  const auto lost = job.events.next("lost");
  BOOST_TEST(contains(lost["cause"], "a check of the links failed: NCCL failed"), lost);
  BOOST_TEST(places_in(job.trains_on(first ? 2 : 3)) == (first ? "b2 c3" : "a0 a1 c3"));
  check_no_step_is_lost(job, first ? 2 : 1);
}

BOOST_AUTO_TEST_CASE(on_one_node_the_gpu_whose_links_fail_gets_no_replacement) {
  start_supervisor();
  start_node("a", "0,1,2,3");
  auto job = submit_to_gpus({{"job.workers", "3"}});
  job.trains_on(3);
  order("cut-0");
  BOOST_TEST(job.events.next("lost")["rank"] == 0);
  BOOST_TEST(places_in(job.trains_on(3)) == "a1 a2 a3");
  check_no_step_is_lost(job, 1);
}

BOOST_AUTO_TEST_CASE(survivors_go_on_although_their_abort_waits_for_a_worker_that_nobody_can_kill) {
  start_supervisor(quick_heartbeats());
  auto& agent = start_node("a", "0,1,2");
  auto job = submit_to_gpus();
  const int frozen = pids_of(job.trains_on(3))[2];
  agent.signal(SIGSTOP);
  send_signal(frozen, SIGSTOP);
  BOOST_TEST(job.events.next("lost")["pid"] == frozen);
  BOOST_TEST(places_in(job.trains_on(2)) == "a0 a1");
  check_no_step_is_lost(job, 1);
  BOOST_TEST(is_alive(frozen));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
