#include "cli/shell_words.hpp"
#include "tests/commands/toy_job.hpp"

#include <csignal>

using namespace troupe::testing;
namespace fs = std::filesystem;

BOOST_FIXTURE_TEST_SUITE(the_run_command, toy_job)

BOOST_AUTO_TEST_CASE(a_job_prints_its_pids_accuracy_and_model_and_leaves_nothing_running) {
  const auto result = run({"run", "job.ini", "--out=my $out", "--workers=3"});
  BOOST_TEST(result.status == 0);
  BOOST_TEST(result.err == "");
  const auto pids = pids_once_training("my $out");
  BOOST_TEST(pids.size() == 3U);
  for (const int pid : pids)
    BOOST_TEST(holds(result.out, " " + std::to_string(pid)));
  BOOST_TEST(holds(result.out, "test accuracy 0."));
  BOOST_TEST(holds(result.out, "/my $out/model.safetensors\n"));
  BOOST_TEST(result.out.find_first_of("\r\x1b") == std::string::npos);
  BOOST_TEST(live_descendants().empty());
  BOOST_TEST(fs::is_empty(folder / "home/supervisors"));
}

BOOST_AUTO_TEST_CASE(each_run_gets_a_new_folder_and_a_job_file_means_the_same_however_it_is_saved) {
  folder.write("saved/job.ini", "\xEF\xBB\xBF; a comment\r\n[JOB]\r\nModel = \"mlp\" # another\r\n"
                                "WORKERS=2\r\nthreads = 1\r\nBatch = 16 ; a third\r\nsteps = 20\r\n"
                                "[Model]\r\nhidden = 8\r\n[data]\r\ntrain = '../train-images'\r\n"
                                "Train-Labels = \"../train-labels\"");
  must_run({"run", "job.ini"});
  must_run({"run", "saved/job.ini"});
  std::vector<std::string> models;
  for (const auto& entry : fs::directory_iterator(folder / "runs"))
    models.push_back(read_file(entry.path() / "model.safetensors"));
  BOOST_REQUIRE(models.size() == 2U);
  BOOST_CHECK(!models[0].empty() && models[0] == models[1]);
}

BOOST_AUTO_TEST_CASE(a_signal_cancels_and_leaves_no_process) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    const auto out = std::to_string(number);
    auto& running = start({"run", "endless.ini", "--out", out});
    pids_once_training(out);
    running.signal(number);
    BOOST_TEST(running.wait() == 130);
    BOOST_TEST(ending_of(out)["state"] == "cancelled");
    BOOST_TEST(live_descendants().empty());
  }
}

BOOST_AUTO_TEST_CASE(ctrl_c_during_start_up_leaves_no_process) {
  auto& running = start({"run", "endless.ini"});
  running.wait_for_line("writes to");
  running.signal(SIGINT);
  BOOST_TEST(running.wait() == 130);
  BOOST_TEST(live_descendants().empty());
}

BOOST_AUTO_TEST_CASE(a_second_ctrl_c_does_not_wait_for_a_frozen_worker) {
  auto& running =
      start_on_terminal({"run", "endless.ini", "--out", "out", "--set", "job.cancel-grace=1h"});
  send_signal(pids_once_training().at(0), SIGSTOP);
  running.type("\x03");
  running.wait_for_line("cancelling job");
  running.type("\x03");
  BOOST_TEST(running.wait() == 130);
  wait_for_no_descendants();
  BOOST_TEST(event_follower(folder / "out").all("finished").empty());
}

BOOST_AUTO_TEST_CASE(sigkill_leaves_no_process_and_no_supervisor_to_find) {
  auto& running = start({"run", "endless.ini", "--out", "out"});
  pids_once_training();
  running.signal(SIGKILL);
  BOOST_TEST(running.wait() == 128 + SIGKILL);
  wait_for_no_descendants();
  check_refused({"status"}, "no supervisor is running", 1);
}

BOOST_AUTO_TEST_CASE(killing_rank_zero_prints_one_line) {
  auto& running = start({"run", "endless.ini", "--out", "out", "--workers", "3"});
  const int victim = pids_once_training().at(0);
  running.wait_for_line("try in another terminal");
  const auto lines_before = lines_of(running.out()).size();
  send_signal(victim, SIGKILL);
  running.wait_for_line("joined; 3 workers go on");

  auto news = lines_of(running.out());
  news.erase(news.begin(), news.begin() + static_cast<long>(lines_before));
  std::erase_if(news, [](const std::string& line) { return line.starts_with("step "); });
  BOOST_REQUIRE_MESSAGE(news.size() == 2U, running.transcript());
  BOOST_TEST(holds(news[0], "rank 0 (pid " + std::to_string(victim)));
  BOOST_TEST(holds(news[0], "signal 9 (Killed); 2 workers go on from step "));
  BOOST_TEST(running.err() == "");
}

BOOST_AUTO_TEST_CASE(a_second_terminal_finds_the_job_and_the_hint_works_as_typed) {
  env["TROUPE_COMMAND"] = "my bin/troupe";
  auto& running = start({"run", "endless.ini", "--out", "out"});
  const auto hint = running.wait_for_line("try in another terminal: 'my bin/troupe' scale");
  pids_once_training();
  auto& waiting = start({"wait"});
  waiting.wait_for_line("samples/s");

  must_run(troupe::split_words(hint.substr(hint.find("scale"))));
  running.wait_for_line("4 workers go on");
  BOOST_TEST(holds(must_run({"drain", "0"}), "draining rank 0"));
  running.wait_for_line("left; 3 workers go on");
  BOOST_TEST(status()["jobs"][0]["world_size"] == 3);

  BOOST_TEST(holds(must_run({"cancel"}), "was cancelled at step"));
  BOOST_TEST(waiting.wait() == 130, waiting.transcript());
  BOOST_TEST(running.wait() == 130);
}

BOOST_AUTO_TEST_CASE(a_terminal_gets_a_bar_that_fits_and_ctrl_c_loses_no_worker) {
  auto& running = start_on_terminal({"run", "endless.ini", "--out", "out"}, 80);
  const auto bar = running.wait_for_line("samples/s");
  BOOST_TEST(holds(bar, "..]   0%"));
  BOOST_TEST(holds(bar, "loss "));
  BOOST_TEST(holds(bar, " left"));
  BOOST_TEST(bar.find('\x1b') < 80U);
  running.type("\x03");
  BOOST_TEST(running.wait() == 130);
  BOOST_TEST(event_follower(folder / "out").all("lost").empty());
  const auto shown = running.out();
  BOOST_TEST((shown.ends_with("\n") || shown.ends_with("\r\x1b[K")), "a bar is left: " << shown);
}

BOOST_AUTO_TEST_CASE(a_reader_that_has_left_does_not_end_the_job) {
  auto options = options_for({"run", "job.ini", "--out", "out"});
  options.broken_output = true;
  BOOST_TEST(start_with(options).wait() == 0);
  BOOST_TEST(ending_of()["state"] == "completed");
}

BOOST_AUTO_TEST_CASE(a_detached_job_prints_its_id_alone_and_its_host_ends_with_it) {
  const auto detached = run({"run", "endless.ini", "--detach", "--out", "out"});
  const auto job = status()["jobs"][0]["id"].dump();
  BOOST_TEST(detached.out + detached.err == job + "\n");
  pids_once_training();

  auto& waiting = start({"wait", job});
  waiting.wait_for_line("samples/s");
  waiting.signal(SIGINT);
  BOOST_TEST(waiting.wait() == 130);
  BOOST_TEST(status(job)["state"] == "training");

  must_run({"cancel", job});
  wait_for_no_descendants();
  BOOST_TEST(run({"wait", job}).status == 130);
}

BOOST_AUTO_TEST_CASE(wait_tells_the_result_of_a_detached_job_that_has_ended) {
  const auto job = must_run({"run", "job.ini", "--detach"});
  wait_for_no_descendants();
  BOOST_TEST(holds(must_run({"wait", job}), "completed 20 steps"));
  check_refused({"wait", "99"}, "no supervisor is running", 1);

  must_run({"run", "job.ini", "--detach", "--set", "model.hiden=3"});
  check_refused({"wait"}, "hiden");
  wait_for_no_descendants();

  must_run({"run", "job.ini"});
  check_refused({"wait"}, "no supervisor is running", 1);
}

BOOST_AUTO_TEST_CASE(a_host_outlasts_the_jobs_that_others_gave_it) {
  auto& host = start({"run", "endless.ini", "--out", "out"});
  pids_once_training();
  const auto first = status();
  const auto guest = must_run({"run", "endless.ini", "--detach", "--workers", "1", "--supervisor",
                               first["supervisor"].get<std::string>()});
  must_run({"cancel", first["jobs"][0]["id"].dump()});
  host.wait_for_line("waiting for job " + guest);
  must_run({"cancel", guest});
  BOOST_TEST(host.wait() == 130);
}

BOOST_AUTO_TEST_SUITE_END()
