#include "tests/integration/toy_cluster.hpp"
#include "tests/model/idx_files.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(failure, toy_cluster)

BOOST_AUTO_TEST_CASE(
    a_worker_that_throws_is_replaced_and_a_step_that_throws_again_fails_the_job_saved) {
  start_nodes(2);
  auto job = submit({{"job.workers", "3"}});
  const auto pids = pids_of(job.trains_on(3));
  job.steps_on();
  order("throw-2");
  BOOST_TEST(job.events.next("lost")["cause"] == "threw: shape mismatch in fc1");
  wait_for_death(pids[2]);
  job.trains_on(3);
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");

  order("always-throw-0");
  const auto end = job.end();
  BOOST_TEST(end["state"] == "failed");
  BOOST_TEST(contains(end["reason"], "rank 0 on node a threw: shape mismatch in fc1"), end);
  BOOST_TEST(job.events.all("checkpoint").back()["step"] == end["step"]);
  const auto ending = run({"wait", job.id});
  BOOST_TEST(ending.status == 1);
  BOOST_TEST(contains(ending.err, "--resume goes on from step " + end["step"].dump()), ending.err);
  BOOST_TEST(is_alive(pids[1]));

  const std::string reason = end["reason"];
  const auto from = reason.rfind('(') + 1;
  const auto log = read_file(job.out / reason.substr(from, reason.size() - from - 1));
  BOOST_TEST(contains(log, "shape mismatch in fc1"), log);
}

BOOST_AUTO_TEST_CASE(a_model_that_always_crashes_at_one_step_fails_after_its_tries) {
  start_nodes(1);
  order("crash-at-5");
  auto job = submit({{"job.workers", "1"}, {"job.max-tries", "3"}});
  const auto end = job.end();
  BOOST_TEST(end["state"] == "failed");
  BOOST_TEST(contains(end["reason"], "3 times in a row"), end);
  BOOST_TEST(contains(end["reason"], "signal 11"), end);
  BOOST_TEST(job.events.all("lost").size() >= 3U);
}

BOOST_AUTO_TEST_CASE(workers_that_cannot_start_fail_the_job_with_their_last_words) {
  start_nodes(1);
  order("fail-to-start");
  auto job = submit({{"job.workers", "2"}, {"job.max-tries", "2"}});
  BOOST_TEST(contains(job.end()["reason"], "exited with status 3: no licence for this host"));
}

BOOST_AUTO_TEST_CASE(replacements_that_cannot_start_do_not_end_a_job_that_trains) {
  start_nodes(1);
  auto job = submit({{"job.workers", "2"}, {"job.max-tries", "3"}});
  const auto pids = pids_of(job.trains_on(2));
  order("fail-to-start");
  send_signal(pids[1], SIGKILL);
  for (int tries = 0; tries < 5; ++tries)
    job.events.next("lost", [](const json& event) { return contains(event["cause"], "status 3"); });
  lift("fail-to-start");
  BOOST_TEST(pids_of(job.trains_on(2))[0] == pids[0]);
}

BOOST_AUTO_TEST_CASE(a_newcomer_with_other_data_is_refused_and_another_node_takes_its_place) {
  start_nodes(1);
  auto job = submit({{"job.workers", "1"}});
  job.trains_on(1);
  write_data(folder, toy_images(samples, 9));
  start_agent("b");
  must_run({"scale", job.id, "2"});
  const auto cause = job.events.next("lost")["cause"];
  BOOST_TEST((contains(cause, "node b has other data") && contains(cause, "data.train is")), cause);
  BOOST_TEST(job.trains_on(2)["workers"][1]["node"] == "a");
  BOOST_TEST(job.events.all("ranked").size() == 2U);
}

BOOST_AUTO_TEST_CASE(a_newcomer_with_another_program_is_refused_until_that_is_mended) {
  start_nodes(1, quick_heartbeats());
  const auto install = [&](const char* program) {
    std::filesystem::create_symlink(program, folder / "next");
    std::filesystem::rename(folder / "next", folder / "program");
  };
  install(TROUPE_TEST_WORKER);
  auto job = submit({{"job.workers", "1"}, {"job.model", "mlp"}, {"job.program", "program"}});
  job.trains_on(1);
  install(TROUPE_BUILT_IN_WORKER);
  must_run({"scale", job.id, "2"});
  BOOST_TEST(contains(job.events.next("lost")["cause"], "another build of the worker program"));
  status_saying(job, "node a gets no worker for");
  install(TROUPE_TEST_WORKER);
  BOOST_TEST(job.trains_on(2)["generation"] == 2);
}

BOOST_AUTO_TEST_CASE(every_node_checks_the_data_whether_or_not_it_gets_a_worker) {
  start_nodes(1);
  // Each agent finds this path in its own working directory.
  const settings local_data{{"data.train", "/proc/self/cwd/train-images"}};
  auto elsewhere = options_for({"agent", "--name", "b"});
  elsewhere.cwd = folder / "faults";
  start_with(elsewhere).wait_for_line("joined");

  auto both = submit(local_data, {"--workers", "2"});
  const auto end = run({"wait", both.id});
  BOOST_TEST(end.status == 2);
  BOOST_TEST(contains(end.err, "node b: "), end.err);

  auto one = submit(local_data, {"--workers", "1"});
  BOOST_TEST(contains(one.events.next("notice")["message"], "node b gets no worker"));
  one.steps_on();
}

BOOST_AUTO_TEST_CASE(a_loss_that_stays_nan_is_logged_as_null_and_fails_the_job) {
  start_nodes(1);
  auto job = submit({{"job.workers", "2"}});
  job.steps_on();
  order("nan");
  const auto end = job.end();
  BOOST_TEST(end["state"] == "failed");
  BOOST_TEST(contains(end["reason"], "finite"), end);
  BOOST_TEST(job.events.all("step").back()["loss"].is_null());
  BOOST_TEST(job.model_file().empty());
}

BOOST_AUTO_TEST_CASE(skipped_steps_are_told_counted_across_a_death_and_never_saved) {
  start_nodes(1);
  for (const auto* fault : {"nan", "hold-at-4"})
    order(fault);
  auto job = submit({{"job.workers", "2"}, {"job.steps", "10"}, {"job.checkpoint-every", "2"}});
  wait_until_fired("hold-at-4");
  BOOST_TEST(contains(job.events.next("notice")["message"], "not finite"));
  send_signal(pids_of(status(job.id)).at(0), SIGKILL);
  job.trains_on(2);
  lift("nan");
  lift("hold-at-4");
  BOOST_TEST(contains(must_run({"wait", job.id}), "10 steps, of which it skipped 4"));
  BOOST_TEST(job.events.all("checkpoint").at(0)["step"] > 4);

  order("nan");
  BOOST_TEST(submit({{"job.workers", "1"}, {"job.steps", "3"}}).end()["state"] == "failed");
}

BOOST_AUTO_TEST_CASE(a_death_during_the_evaluation_repeats_it) {
  start_nodes(1);
  order("hold-evaluation");
  auto job = submit({{"job.workers", "2"}, {"job.steps", "30"}});
  const auto pids = pids_of(job.trains_on(2));
  wait_until_fired("hold-evaluation");
  send_signal(pids[0], SIGKILL);
  job.events.next("lost");
  lift("hold-evaluation");
  BOOST_TEST(job.end()["state"] == "completed");
  BOOST_TEST(job.events.all("evaluated").size() == 1U);
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(workers_keep_the_model_until_it_can_be_written) {
  start_nodes(1);
  order("hold-at-5");
  auto job = submit({{"job.workers", "2"}, {"job.steps", "10"}});
  wait_until_fired("hold-at-5");
  std::filesystem::create_directories(job.out / "model.safetensors" / "in the way");
  lift("hold-at-5");
  status_saying(job, "waiting to save the model");
  std::filesystem::remove_all(job.out / "model.safetensors");
  BOOST_TEST(job.end()["state"] == "completed");
  BOOST_TEST(read_safetensors(job.model_file()).contains("fc1.weight"));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
