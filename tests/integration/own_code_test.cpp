// Jobs that run a user's own loop or source, on real processes.
#include "tests/integration/toy_cluster.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>
#include <thread>

namespace troupe::testing {

struct own_code_cluster : toy_cluster {
  toy_job submit_without_files(settings changes, const arguments& more = {}) {
    for (const auto* key : {"data.train", "data.train-labels", "data.test", "data.test-labels"})
      changes[key] = "";
    return submit(changes, more);
  }

  void check_matches_plain_duel(const toy_job& job, int64_t steps) {
    auto& oracle = start_with({.argv = {TROUPE_TEST_WORKER, "duel", std::to_string(steps), "22"}});
    BOOST_TEST_REQUIRE(oracle.wait() == 0, oracle.transcript());
    BOOST_TEST(largest_difference(read_safetensors(job.model_file()), json::parse(oracle.out())) <
               1e-10);
  }
};

BOOST_FIXTURE_TEST_SUITE(own_code, own_code_cluster)

BOOST_AUTO_TEST_CASE(a_kill_between_the_two_updates_of_a_step_leaves_no_half_step) {
  start_nodes(2);
  order("die-between-at-10-0");
  order("die-between-at-30-1");
  auto job =
      submit_without_files({{"job.model", "duel"}, {"job.workers", "3"}, {"job.steps", "60"}});
  BOOST_TEST(job.end()["state"] == "completed");
  wait_until_fired("die-between-at-10-0");
  wait_until_fired("die-between-at-30-1");
  BOOST_TEST(job.events.all("lost").size() == 2U);
  BOOST_TEST(job.gap_in_steps() == "");
  BOOST_TEST(job.events.all("evaluated").at(0)["loss"] == 60);
  check_matches_plain_duel(job, 60);
}

BOOST_AUTO_TEST_CASE(what_follows_the_run_reaches_the_logs_and_its_exception_is_told_once) {
  start_nodes(1);
  order("throw-after-run");
  for (int round = 0; round < 10; ++round) {
    auto job =
        submit_without_files({{"job.model", "duel"}, {"job.workers", "1"}, {"job.steps", "2"}});
    BOOST_TEST(job.end()["state"] == "completed");
    BOOST_TEST_REQUIRE(job.events.all("notice").size() == 1U);
    BOOST_TEST(contains(job.events.all("notice")[0]["message"], "threw: the disk is full"));
    const std::filesystem::directory_iterator log(std::filesystem::path(job.out) / "logs");
    BOOST_TEST(contains(read_file(log->path()), "the last words"));
  }
}

BOOST_AUTO_TEST_CASE(collectives_that_do_not_match_fail_the_job_and_cost_no_worker) {
  start_nodes(1);
  order("mismatch");
  auto job = submit_without_files(
      {{"job.model", "duel"}, {"job.workers", "2"}, {"job.min-workers", "2"}, {"job.steps", "9"}});
  const auto end = job.end();
  BOOST_TEST(end["state"] == "failed");
  BOOST_TEST(contains(end["reason"], "the same collective calls"));
  BOOST_TEST(job.events.all("lost").empty());
}

BOOST_AUTO_TEST_CASE(an_endless_loop_grows_is_cancelled_and_resumes_on_the_same_warm_workers) {
  start_nodes(1);
  settings duel = {{"job.model", "duel"}, {"job.workers", "2"}, {"job.steps", "endless"}};
  order("slow");
  auto job = submit_without_files(duel);
  job.trains_on(2);
  must_run({"scale", job.id, "3"});
  const auto pids = sorted(pids_of(job.trains_on(3)));
  job.steps_on();
  BOOST_TEST(status(job.id)["total_steps"].is_null());
  BOOST_TEST(!contains(must_run({"status", job.id}), " left"));
  must_run({"cancel", job.id});
  const int64_t reached = job.end()["step"];

  duel["job.workers"] = "3";
  duel["job.steps"] = std::to_string(reached + 10);
  auto again = submit_without_files(duel, {"--out", job.out, "--resume"});
  BOOST_TEST(sorted(pids_of(again.trains_on(3))) == pids);
  BOOST_TEST(again.end()["state"] == "completed");
  BOOST_TEST(again.gap_in_steps() == "");
  check_matches_plain_duel(again, reached + 10);
}

BOOST_AUTO_TEST_CASE(a_rank_with_a_parameter_of_its_own_fails_the_job_and_both_are_named) {
  start_nodes(1);
  order("extra-parameter");
  auto job = submit_without_files({{"job.model", "duel"}, {"job.workers", "3"}});
  const auto end = run({"wait", job.id});
  wait_until_fired("extra-parameter");
  BOOST_TEST(end.status == 2);
  BOOST_TEST((contains(end.err, "head.weight") && contains(end.err, "missing on rank")), end.err);
}

BOOST_AUTO_TEST_CASE(a_newcomer_with_a_parameter_of_its_own_is_refused_and_a_stuck_loop_is_killed) {
  start_nodes(1);
  auto job = submit_without_files(
      {{"job.model", "duel"}, {"job.workers", "1"}, {"job.cancel-grace", "200ms"}});
  const auto pid = pids_of(job.trains_on(1))[0];
  order("extra-parameter");
  must_run({"scale", job.id, "2"});
  const auto cause = job.events.next("lost")["cause"];
  wait_until_fired("extra-parameter");
  BOOST_TEST(contains(cause, "head.weight is trainable F32 [2, 2] there, but missing"), cause);
  job.steps_on();

  order("sleep-between");
  wait_until_fired("sleep-between");
  must_run({"cancel", job.id});
  BOOST_TEST(job.end()["state"] == "cancelled");
  BOOST_TEST(::kill(pid, 0) == -1);
}

BOOST_AUTO_TEST_CASE(waiting_for_a_stream_is_shown_and_outlasts_the_step_timeout) {
  start_nodes(1);
  auto job = submit_without_files({{"job.model", "streamed"},
                                   {"job.workers", "2"},
                                   {"job.steps", "endless"},
                                   {"job.step-timeout", "2s"}});
  const auto pids = pids_of(job.trains_on(2));
  order("starve-1");
  wait_until_fired("starve-1");
  status_saying(job, "rank 1 waits for its stream");
  std::this_thread::sleep_for(std::chrono::seconds(3)); // The absence of an event is the point.
  BOOST_TEST(job.events.all("ranked").size() == 1U);

  // The wait ends when the generation does, and the job when the streams do.
  send_signal(pids[0], SIGKILL);
  job.trains_on(1);
  lift("starve-1");
  job.steps_on();
  order("end-of-stream");
  BOOST_TEST(job.end()["state"] == "completed");
  BOOST_TEST(job.events.all("lost").size() == 1U);
  BOOST_TEST(read_safetensors(job.model_file()).contains("weight"));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
