#include "tests/groups/group_lab.hpp"

#include <future>

namespace troupe::testing {
namespace {

texts nodes_of(const worker_group& group) {
  texts nodes;
  for (const auto& each : group.workers())
    nodes.push_back(each.node());
  return nodes;
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(placing, group_lab)

BOOST_AUTO_TEST_CASE(workers_are_packed_or_spread_and_status_shows_what_they_reserve) {
  start_agent("a", {"--cpus", "2"});
  start_agent("b", {"--cpus", "4", "--resource", "disk=2"});
  const auto packed = started({.workers = 2, .cpus = 1.5, .resources = {{"disk", 0.25}}});
  const auto spread = started({.workers = 2, .cpus = 0.5, .place = placement::spread});
  BOOST_TEST(nodes_of(*packed) == (texts{"b", "b"}));
  BOOST_TEST(nodes_of(*spread) == (texts{"a", "b"}));

  const auto shown = status();
  BOOST_TEST(shown["nodes"][1]["free_cpus"] == 0.5);
  BOOST_TEST(shown["nodes"][1]["free_resources"]["disk"] == 1.5);
  BOOST_TEST(shown["groups"][0]["resources"]["disk"] == 0.25);
  BOOST_TEST(shown["groups"][1]["workers"][1]["pid"] == pids_of(*spread)[1]);
  BOOST_TEST(must_run({"status"}).find("1.5 CPU and 0.25 disk") != std::string::npos);
  BOOST_TEST(run({"cancel", "1"}).err.find("is a worker group") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_group_that_does_not_fit_reserves_nothing_and_says_what_it_lacks) {
  start_agent("a", {"--cpus", "1"});
  thrown_by<std::runtime_error>(
      [&] { started({.workers = 2, .resources = {{"disk", 1}}, .placement_timeout = 50ms}); },
      "the cluster lacks 1 CPU and 2 disk");

  worker_group group(*driver, with({.workers = 2}));
  auto starting = std::async(std::launch::async, [&] { group.start(); });
  wait_until("status to say why the group waits", [&] {
    const auto groups = status()["groups"];
    return !groups.empty() &&
           groups[0]["reason"] ==
               "there is room for 1 of 2 workers with 1 CPU each: the cluster lacks 1 CPU";
  });
  BOOST_TEST(free_cpus() == 1);
  start_agent("b", {"--cpus", "1"});
  starting.get();
  BOOST_TEST(group.size() == 2);

  auto growing = std::async(std::launch::async, [&] { group.add_workers(1); });
  wait_until("the group to wait again",
             [&] { return status()["groups"][0]["wanted_workers"] == 3; });
  group.shutdown();
  thrown_by<std::runtime_error>([&] { growing.get(); }, "shut down meanwhile");
  BOOST_TEST(free_cpus() == 1);
}

BOOST_AUTO_TEST_CASE(bad_amounts_are_refused) {
  const auto refused = [&](const group_options& options, const std::string& text) {
    thrown_by<input_error>([&] { worker_group(*driver, options); }, text);
  };
  refused({.workers = 0}, "workers must be from 1 to 16384, not 0");
  refused({.cpus = -1}, "cpus must be 0, or from 0.001 to 1e9, not -1");
  refused({.gpus = -1}, "gpus must be 0");
  refused({.gpus = 1.5}, "a fraction of one or a whole number");
  refused({.resources = {{"disk", -2}}}, "\"disk\" must be 0");
  refused({.resources = {{"CPU", 1}}}, "set group_options.cpus");
  refused({.cpus = std::numeric_limits<double>::quiet_NaN()}, "not nan");
}

// These GPUs are declared and not real, so this checks what workers are given and told.
BOOST_AUTO_TEST_CASE(workers_see_the_gpus_of_their_group_or_only_their_own) {
  start_agent("a", {"--cpus", "4", "--gpus", "92,93,95,97,100,101"});
  const auto apart = started({.workers = 2, .gpus = 1, .own_gpus_only = true});
  BOOST_TEST(apart->execute<std::string>("variable", "CUDA_VISIBLE_DEVICES") ==
             (texts{"92", "93"}));
  BOOST_TEST((apart->execute<ints>("gpus") == std::vector<ints>{{0}, {0}}));

  const auto together = started({.workers = 2, .gpus = 2});
  BOOST_TEST(together->execute<std::string>("variable", "CUDA_VISIBLE_DEVICES") ==
             texts(2, "95,97,100,101"));
  BOOST_TEST((together->execute<ints>("gpus") == std::vector<ints>{{0, 1}, {2, 3}}));
  BOOST_TEST(together->workers().at(1).gpus() == (ints{100, 101}));
  BOOST_TEST(driver->nodes().at(0).free_gpus == 0);

  thrown_by<remote_error>([&] { process_group(together->workers()); }, "cannot use a GPU");
  const process_group named(together->workers(), {.backend = "gloo"});
  BOOST_TEST(named.execute<double>("sum") == (std::vector{3.0, 3.0}));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
