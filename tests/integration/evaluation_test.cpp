// Scoring during training, the best model, and what a loop knows of its job.
#include "tests/integration/toy_cluster.hpp"

#include <boost/test/unit_test.hpp>

namespace troupe::testing {
namespace {

std::vector<int64_t> steps_of(const std::vector<json>& events) {
  std::vector<int64_t> steps;
  steps.reserve(events.size());
  for (const auto& each : events)
    steps.push_back(each["step"]);
  return steps;
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(evaluation, toy_cluster)

BOOST_AUTO_TEST_CASE(by_default_a_job_is_scored_at_the_ends_of_epochs_with_the_same_result) {
  start_nodes(1);
  order("slow");
  settings job_file = {
      {"job.workers", "2"}, {"job.batch", "50"}, {"job.steps", "150"}, {"job.eval-every", "auto"}};
  auto job = submit(job_file);
  BOOST_TEST(job.end()["state"] == "completed");
  const auto steps = steps_of(job.events.all("scored"));
  BOOST_TEST(!steps.empty());
  BOOST_TEST(std::ranges::all_of(steps, [](int64_t step) { return step % 5 == 0 && step < 150; }));
  BOOST_TEST(steps_of(job.events.all("evaluated")) == std::vector<int64_t>{150});

  lift("slow");
  job_file["job.eval-every"] = "0";
  auto never = submit(job_file);
  BOOST_TEST(never.end()["state"] == "completed");
  BOOST_TEST(never.events.all("scored").empty());
  BOOST_TEST((never.model_file() == job.model_file()));
}

BOOST_AUTO_TEST_CASE(a_loop_stops_early_with_its_best_model_although_rank_0_dies_as_it_is_scored) {
  order("die-scoring-at-30");
  order("die-scoring-at-50");
  folder.write("valley.ini",
               "[job]\nmodel = valley\nprogram = " TROUPE_TEST_WORKER
               "\nsteps = 1000\neval-every = 10\npatience = 3\nworkers = 2\nmin-workers = 2\n");
  const auto said = must_run({"run", "valley.ini", "--out", "out"});
  wait_until_fired("die-scoring-at-30");
  wait_until_fired("die-scoring-at-50");
  event_follower events(folder / "out");
  BOOST_TEST(events.next("finished")["step"] == 60);
  BOOST_TEST(steps_of(events.all("scored")) == (std::vector<int64_t>{10, 20, 30, 40, 50, 60}));
  BOOST_TEST(read_safetensors(read_file(folder / "out/best.safetensors")).at("place")[0] == 30);
  for (const auto& line :
       {std::string("step 20: test loss 10"), std::string("since step 30"),
        std::string("of step 30, is best.safetensors"),
        "led to " + (folder / "out").string() + " from " + folder.path().string()})
    BOOST_TEST(contains(said, line), said);
}

BOOST_AUTO_TEST_CASE(patience_needs_something_to_score) {
  start_nodes(1);
  auto job = submit({{"job.patience", "2"},
                     {"job.eval-every", "auto"},
                     {"data.test", ""},
                     {"data.test-labels", ""}});
  const auto end = run({"wait", job.id});
  BOOST_TEST(end.status == 2);
  BOOST_TEST(contains(end.err, "need a held-out loss"), end.err);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
