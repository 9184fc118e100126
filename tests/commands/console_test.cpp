#include "tests/commands/toy_job.hpp"

#include <csignal>

using namespace troupe::testing;

BOOST_FIXTURE_TEST_SUITE(the_console, toy_job)

BOOST_AUTO_TEST_CASE(a_script_runs_scales_cancels_and_runs_again) {
  const auto result = run({"console"}, "\xEF\xBB\xBF# a comment\r\n"
                                       "run endless.ini --out 'first $run'\r\n"
                                       "\r\n"
                                       "status # ends as on an old Mac\r"
                                       "troupe scale 3\n"
                                       "cancel\n"
                                       "run job.ini --out second\n"
                                       "wait");
  BOOST_TEST(result.status == 0, result.out + result.err);
  BOOST_TEST(holds(result.out, "training"));
  BOOST_TEST(holds(result.out, "second/model.safetensors"));
  BOOST_TEST(ending_of("first $run")["state"] == "cancelled");
  BOOST_TEST(live_descendants().empty());
}

BOOST_AUTO_TEST_CASE(a_script_that_ends_waits_for_the_job_that_it_hosts) {
  const auto result = run({"console"}, "run job.ini --out out --set job.steps=3000\n");
  BOOST_TEST(result.status == 0);
  BOOST_TEST(holds(result.out, "completed 3000 steps"));
}

BOOST_AUTO_TEST_CASE(a_script_stops_at_its_first_error) {
  for (const std::string bad :
       {"scael 3", "status 'x", "agent", "run job.ini --set model.hiden=1"}) {
    const auto result = run({"console"}, bad + "\nrun job.ini --out out\n");
    BOOST_TEST(result.status == 2, bad);
    BOOST_TEST(lines_of(result.err).size() == 1U, result.err);
    BOOST_TEST(!std::filesystem::exists(folder / "out"));
  }
  const auto result = run({"console"}, "run endless.ini --out out\nscale many\n");
  BOOST_TEST(result.status == 2);
  BOOST_TEST(ending_of()["state"] == "cancelled");
  BOOST_TEST(live_descendants().empty());
}

BOOST_AUTO_TEST_CASE(leaving_an_attached_console_says_what_still_runs) {
  start_supervisor();
  start_agent("a");
  env.erase("TROUPE_SUPERVISOR");
  const auto result = run({"console"}, "run endless.ini\n");
  BOOST_TEST(result.status == 0);
  BOOST_TEST(holds(result.out, "is still running at " + address));
  BOOST_TEST(status()["jobs"][0]["state"] == "training");
}

BOOST_AUTO_TEST_CASE(on_a_terminal_nothing_cancels_a_job_by_surprise) {
  auto& console = start_on_terminal({"console"});
  console.type("help\nnonsense\nrun endless.ini --out out\n");
  console.wait_for_line("drain [JOB] RANK");
  console.wait_for_line("unknown command");
  pids_once_training();
  console.type("wait\n");
  console.wait_for_line("samples/s");
  console.type("\x03");
  console.wait_for_line("stopped waiting");
  for (int i = 0; i < 3; ++i) {
    console.signal(SIGINT);
    BOOST_TEST(status()["jobs"][0]["state"] == "training");
  }
  console.type("\x04");
  console.wait_for_line("leaving cancels");
  BOOST_TEST(status()["jobs"][0]["state"] == "training");
  console.type("quit\n");
  BOOST_TEST(console.wait() == 0);
  BOOST_TEST(ending_of()["state"] == "cancelled");
  BOOST_TEST(live_descendants().empty());
}

BOOST_AUTO_TEST_CASE(sigterm_ends_a_console_and_its_jobs) {
  auto& console = start_on_terminal({"console"});
  console.type("run endless.ini --out out\n");
  pids_once_training();
  console.signal(SIGTERM);
  BOOST_TEST(console.wait() == 130);
  BOOST_TEST(ending_of()["state"] == "cancelled");
}

BOOST_AUTO_TEST_SUITE_END()
