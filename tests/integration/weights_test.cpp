#include "tests/integration/toy_cluster.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>

namespace troupe::testing {
namespace {

constexpr double tolerance = 2e-5;

void check_against(const json& plain, toy_job& job) {
  BOOST_TEST_REQUIRE(job.end()["state"] == "completed");
  BOOST_TEST(largest_difference(read_safetensors(job.model_file()), plain["weights"]) < tolerance);
  const auto steps = job.events.all("step");
  BOOST_TEST_REQUIRE(steps.size() == plain["losses"].size());
  for (size_t at = 0; at < steps.size(); ++at)
    BOOST_TEST(std::abs(steps[at]["loss"].get<double>() - plain["losses"][at].get<double>()) <
               tolerance);
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(weights, toy_cluster)

BOOST_AUTO_TEST_CASE(fifty_steps_on_one_to_four_workers_match_a_plain_libtorch_loop) {
  start_nodes(1);
  const std::vector<settings> cases = {
      {{"job.model", "mlp"}, {"optimizer.name", "sgd"}, {"optimizer.lr", "0.1"}},
      {{"job.model", "mlp"}, {"optimizer.name", "adamw"}},
      {{"job.model", "tangled"}, {"optimizer.name", "adamw"}}, // Some steps leave a layer unused.
      {{"job.model", "tangled"}, {"optimizer.name", "sgd"}, {"optimizer.momentum", "0.9"}}};
  for (auto changes : cases) {
    changes["job.steps"] = "50";
    json plain;
    for (const auto* workers : {"1", "2", "3", "4"}) {
      BOOST_TEST_CONTEXT(changes["job.model"] << ", " << changes["optimizer.name"] << ", "
                                              << workers) {
        auto job = submit(changes, {"--workers", workers});
        if (plain.is_null())
          plain = plain_result(job);
        check_against(plain, job);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(two_deaths_and_a_newcomer_across_nodes_leave_the_same_weights) {
  start_nodes(2);
  for (const auto* hold : {"hold-at-10", "hold-at-20", "hold-at-30"})
    order(hold);
  auto job = submit({{"job.workers", "3"}, {"job.steps", "50"}});
  auto pids = pids_of(job.trains_on(3));
  for (const auto* hold : {"hold-at-10", "hold-at-20"}) {
    wait_until_fired(hold);
    send_signal(pids[0], SIGKILL);
    job.events.next("lost");
    pids = pids_of(job.trains_on(3));
    lift(hold);
  }
  wait_until_fired("hold-at-30");
  must_run({"scale", job.id, "4"});
  job.trains_on(4);
  lift("hold-at-30");
  check_against(plain_result(job), job);
}

BOOST_AUTO_TEST_CASE(more_workers_than_samples_in_a_batch_change_nothing) {
  start_nodes(1);
  auto job = submit({{"job.workers", "4"}, {"job.batch", "3"}, {"job.steps", "70"}});
  check_against(plain_result(job), job);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
