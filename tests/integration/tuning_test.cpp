// The settings that make a job faster, and the trace that shows where its time goes.
#include "tests/integration/toy_cluster.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>
#include <set>

namespace troupe::testing {

BOOST_FIXTURE_TEST_SUITE(tuning, toy_cluster)

BOOST_AUTO_TEST_CASE(a_trace_has_the_chosen_steps_of_all_ranks_on_one_timeline) {
  start_nodes(2);
  auto job = submit({{"job.workers", "3"}, {"job.steps", "12"}, {"job.trace", "11-12"}});
  BOOST_TEST_REQUIRE(job.end()["state"] == "completed");
  std::map<std::string, std::vector<json>> spans;
  std::set<std::string> rows;
  for (const auto& event : json::parse(read_file(job.out / "trace.json"))) {
    if (event["ph"] == "M")
      rows.insert(event["args"]["name"].get<std::string>());
    else
      spans[event["name"]].push_back(event);
  }
  BOOST_TEST((rows == std::set<std::string>{"rank 0", "rank 1", "rank 2"}));
  BOOST_TEST(!spans.contains("step 10"));
  for (const auto* phase : {"forward", "backward", "exchange", "update"})
    BOOST_TEST(spans[phase].size() == 6U, phase);
  BOOST_TEST(!spans["aten::addmm"].empty());
  // No rank can end a step before all have begun it.
  BOOST_TEST_REQUIRE(spans["step 12"].size() == 3U);
  for (const auto& one : spans["step 12"])
    for (const auto& other : spans["step 12"])
      BOOST_TEST(one["ts"].get<double>() < other["ts"].get<double>() + other["dur"].get<double>());
}

BOOST_AUTO_TEST_CASE(a_trace_of_steps_that_never_come_is_explained) {
  start_nodes(1);
  auto job = submit({{"job.workers", "1"}, {"job.steps", "2"}, {"job.trace", "3"}});
  BOOST_TEST_REQUIRE(job.end()["state"] == "completed");
  BOOST_TEST(contains(job.events.all("notice").at(0)["message"], "no trace"));
}

BOOST_AUTO_TEST_CASE(a_slow_rank_gets_less_and_is_drained_once_it_brings_nothing) {
  start_nodes(1);
  order("slow");
  order("slow-data-0");
  auto job = submit({{"job.workers", "3"}});
  const auto slow = job.trains_on(3)["workers"][0]["worker"];
  const auto says = [&](const std::string& words) {
    return job.events.next(
        "notice", [&](const json& event) { return contains(event["message"], words); })["message"];
  };
  BOOST_TEST(contains(says("shares now follow speed"), "rank 0 on node a takes"));
  BOOST_TEST(contains(says("so it is drained"), "rank 0 on node a takes"));
  const auto ranked = job.trains_on(2);
  for (const auto& each : ranked["workers"])
    BOOST_TEST(each["worker"] != slow);
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
  BOOST_TEST(job.events.all("lost").empty());
}

BOOST_AUTO_TEST_CASE(with_every_fast_path_a_job_outlives_the_worker_that_speaks_for_a_node) {
  start_nodes(2);
  auto job =
      submit({{"job.workers", "4"}, {"job.precision", "bfloat16"}, {"job.wire", "bfloat16"}});
  const auto ranked = job.trains_on(4);
  BOOST_TEST_REQUIRE(ranked["backend"] == "tcp");
  const auto speaker = ranked["workers"][2];
  BOOST_TEST_REQUIRE(speaker["local_rank"] == 0);
  BOOST_TEST_REQUIRE(speaker["local_world_size"] == 2);
  job.steps_on();
  send_signal(speaker["pid"].get<int>(), SIGKILL);
  BOOST_TEST(job.events.next("lost")["pid"] == speaker["pid"]);
  job.trains_on(4);
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
  BOOST_TEST(job.events.all("lost").size() == 1U);
}

BOOST_AUTO_TEST_CASE(settings_that_cannot_hold_are_refused_by_name) {
  const std::vector<std::pair<settings, std::string>> cases = {
      {{{"job.trace", "5-100"}}, "up to 20 steps"},
      {{{"job.trace", "7-"}}, "job.trace"},
      {{{"job.trace", "0"}}, "job.trace"},
      {{{"job.precision", "half"}}, "bfloat16"},
      {{{"job.wire", "bfloat16"}, {"job.exact", "true"}}, "float32 with job.exact"},
      {{{"job.cuda-graph", "true"}, {"job.tensor-parallel", "2"}}, "job.cuda-graph"}};
  for (const auto& [changes, words] : cases) {
    const auto result = run({"run", write_job(changes)});
    BOOST_TEST(result.status == 2);
    BOOST_TEST(contains(result.err, words), result.err);
  }
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
