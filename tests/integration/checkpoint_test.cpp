#include "tests/integration/exact_cluster.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

struct checkpointing_cluster : exact_cluster {
  static void damage(const fs::path& checkpoint) {
    flip_last_bit(checkpoint / "state.safetensors");
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(checkpoints, checkpointing_cluster)

BOOST_AUTO_TEST_CASE(resuming_on_another_number_of_workers_ends_in_the_same_bits) {
  start_nodes(1);
  auto job = resume(interrupted_run());
  const auto ranked = job.trains_on(3);
  BOOST_TEST(ranked["step"] == 40);
  BOOST_TEST(ranked["generation"] == 2);
  BOOST_TEST(job.end()["state"] == "completed");
  BOOST_TEST(job.gap_in_steps() == "");
  BOOST_TEST((job.model_file() == undisturbed_model()));
}

BOOST_AUTO_TEST_CASE(a_damaged_newest_checkpoint_falls_back_to_the_one_before_with_a_warning) {
  start_nodes(1);
  const auto first = interrupted_run();
  damage(first.out / "checkpoints" / "step-000000040");
  auto job = resume(first);
  BOOST_TEST(contains(job.events.next("notice")["message"], "step-000000040"));
  BOOST_TEST(job.trains_on(3)["step"] == 20);
  BOOST_TEST(job.end()["state"] == "completed");
  BOOST_TEST((job.model_file() == undisturbed_model()));
}

BOOST_AUTO_TEST_CASE(resuming_is_refused_with_another_model_or_with_no_sound_checkpoint) {
  start_nodes(1);
  const auto first = interrupted_run();
  const auto events = read_file(first.out / "events.jsonl");
  const auto other = run({"wait", resume(first, {{"job.model", "routed"}}).id});
  BOOST_TEST(other.status == 2);
  BOOST_TEST(contains(other.err, "routed"));

  for (const auto& checkpoint : fs::directory_iterator(first.out / "checkpoints"))
    damage(checkpoint.path());
  BOOST_TEST(contains(run({"wait", resume(first).id}).err, "checksum"));
  BOOST_TEST(read_file(first.out / "events.jsonl") == events);
  BOOST_TEST(fs::exists(first.out / "checkpoints" / "step-000000040" / "state.safetensors"));
}

BOOST_AUTO_TEST_CASE(resume_starts_afresh_in_an_empty_folder_and_does_not_train_a_finished_run) {
  start_nodes(1);
  auto job = submit_exact({{"job.workers", "2"}}, {"--resume", "--out", folder / "new"});
  BOOST_TEST(job.end()["state"] == "completed");
  const auto model = job.model_file();
  auto again = resume(job);
  BOOST_TEST(again.end()["state"] == "completed");
  BOOST_TEST(again.gap_in_steps() == "");
  BOOST_TEST((again.model_file() == model));
}

BOOST_AUTO_TEST_CASE(losing_every_holder_goes_back_to_the_checkpoint) {
  start_nodes(1);
  order("hold-at-30");
  auto job = submit_exact({{"job.workers", "1"}, {"job.checkpoint-every", "20"}});
  const int pid = pids_of(job.trains_on(1))[0];
  wait_until_fired("hold-at-30");
  wait_until("the checkpoint and step 30", [&] {
    return !job.events.all("checkpoint").empty() && job.events.all("step").size() == 30;
  });
  send_signal(pid, SIGKILL);
  BOOST_TEST(contains(job.events.next("notice")["message"], "the checkpoint of step 20"));
  lift("hold-at-30");
  BOOST_TEST(job.end()["state"] == "completed");
  BOOST_TEST((job.model_file() == undisturbed_model()));
}

BOOST_AUTO_TEST_CASE(the_command_and_the_clock_take_checkpoints_and_the_last_few_are_kept) {
  start_nodes(1);
  auto job = submit(
      {{"job.workers", "2"}, {"job.checkpoint-interval", "200ms"}, {"job.keep-checkpoints", "2"}});
  for (int count = 0; count < 4; ++count)
    job.events.next("checkpoint");
  BOOST_TEST(contains(must_run({"checkpoint", job.id}), job.out / "checkpoints" / "step-"));
  must_run({"cancel", job.id});
  wait_until("two checkpoints", [&] {
    return std::distance(fs::directory_iterator(job.out / "checkpoints"), {}) == 2;
  });
}

BOOST_AUTO_TEST_CASE(a_checkpoint_that_cannot_be_written_warns_and_training_goes_on) {
  start_nodes(1);
  auto job = submit({{"job.workers", "2"}});
  job.trains_on(2);
  fs::create_symlink("/dev/full", job.out / ".upload-1");
  const auto refused = run({"checkpoint", job.id});
  BOOST_TEST(refused.status == 1);
  BOOST_TEST(contains(refused.err, "No space left on device"), refused.err);
  BOOST_TEST(contains(job.events.next("notice")["message"], "No space left on device"));
  status_saying(job, "its checkpoints fail");
  job.steps_on();
  BOOST_TEST(run({"checkpoint", job.id}).status == 0);
  fs::remove_all(job.out);
  BOOST_TEST(fs::exists(must_run({"checkpoint", job.id})));
}

BOOST_AUTO_TEST_CASE(checkpoints_that_lack_memory_warn_once_and_training_goes_on) {
  start_nodes(1);
  order("no-large-memory");
  auto job = submit({{"job.workers", "1"},
                     {"job.model", "mlp"},
                     {"model.hidden", "8192"},
                     {"job.checkpoint-every", "2"}});
  job.events.next("step", [](const json& event) { return event["step"] >= 7; });
  lift("no-large-memory");
  BOOST_TEST(job.events.next("checkpoint")["step"] >= 8);
  const auto notices = job.events.all("notice");
  BOOST_REQUIRE(notices.size() == 1U);
  BOOST_TEST(contains(notices[0]["message"], "no checkpoint was taken at step 2"));
}

BOOST_AUTO_TEST_CASE(a_cancel_keeps_the_finished_steps) {
  start_nodes(1);
  auto job = submit({{"job.workers", "2"}, {"job.cancel-grace", "1min"}});
  job.steps_on();
  must_run({"cancel", job.id});
  BOOST_TEST(job.events.all("checkpoint").at(0)["step"] == job.events.all("step").back()["step"]);
}

BOOST_AUTO_TEST_CASE(a_frozen_last_holder_keeps_neither_checkpoint_nor_sigterm_waiting) {
  start_nodes(1, quick_heartbeats());
  auto& command = start({"run", write_job({{"job.workers", "1"}}), "--out", "out"});
  event_follower events(folder / "out");
  events.next("step");
  send_signal(pids_of(events.all("ranked").at(0)).at(0), SIGSTOP);
  BOOST_TEST(run({"checkpoint"}).status == 1);
  command.signal(SIGTERM);
  BOOST_TEST(command.wait() == 1);
  BOOST_TEST(contains(command.err(), "no checkpoint of its last step"), command.transcript());
}

BOOST_AUTO_TEST_CASE(a_console_that_is_hung_up_on_saves_the_jobs_that_it_hosts) {
  auto& console = start({"console"});
  console.type("run " + write_job({{"job.workers", "1"}, {"job.cancel-grace", "0"}}).string() +
               " --out out\n");
  event_follower events(folder / "out");
  events.next("step");
  console.signal(SIGHUP);
  const auto checkpoint = events.next("checkpoint");
  BOOST_TEST(events.next("finished")["step"] == checkpoint["step"]);
}

BOOST_AUTO_TEST_CASE(sigterm_to_run_takes_a_checkpoint_of_the_last_step) {
  auto& command = start({"run", write_job({{"job.workers", "2"}}), "--out", "out"});
  event_follower events(folder / "out");
  events.next("step");
  command.signal(SIGTERM);
  const auto checkpoint = events.next("checkpoint");
  BOOST_TEST(events.next("finished")["step"] == checkpoint["step"]);
  BOOST_TEST(command.wait() == 130);
}

BOOST_AUTO_TEST_CASE(sigterm_to_every_process_at_once_ends_in_a_checkpoint_of_the_last_step) {
  start_nodes(2);
  auto job = submit({{"job.workers", "4"}});
  auto pids = pids_of(job.trains_on(4));
  job.steps_on();
  pids.insert(pids.end(), {agents[0]->pid(), agents[1]->pid(), supervisor->pid()});
  for (const int pid : pids)
    send_signal(pid, SIGTERM);
  std::ranges::for_each(pids, wait_for_death);
  BOOST_TEST(job.events.next("checkpoint")["step"] == job.events.all("step").back()["step"]);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
