// Three nodes with a real network between them, which fails.

#include "tests/cluster/network_lab.hpp"
#include "tests/cluster/tools.hpp"
#include "tests/commands/checks.hpp"
#include "tests/integration/toy_cluster.hpp"

#include <fmt/format.h>

namespace troupe::testing {
namespace {

/// A supervisor on host 0, and the nodes a, b and c on hosts 1 to 3, all started by `up`.
struct lab_cluster : toy_cluster {
  lab_cluster() {
    wrapper = lab.on(0);
    env["TROUPE_SUPERVISOR"] = network_lab::address_of(0) + ":7447";
    // Stands in for ssh, whose last argument is the command.
    folder.write("enter", "for last; do :; done\nexec $1 sh -c \"$last\"\n");
    auto text = "[middleman]\nheartbeat-interval = 100ms\nconnection-timeout = 2s\n"
                "[supervisor]\naddress = " +
                env["TROUPE_SUPERVISOR"] + "\n";
    for (int host = 1; host <= 3; ++host)
      text += fmt::format("[node.{0}]\nhost = {1}\nhome = {0}\ncpus = 1\n"
                          "ssh = sh enter '{2} --net {3}'\n",
                          static_cast<char>('a' + host - 1), network_lab::address_of(host),
                          tool("nsenter"), lab.on(host).at(2));
    must_run({"up", "--config-file", folder.write("cluster.ini", text)});
  }

  /// A job with one worker on each node, which cannot end before `finish`.
  toy_job start_job() {
    order("slow");
    order("hold-at-3999");
    auto job = submit(exact_job, {"--workers", "3"});
    job.trains_on(3);
    job.steps_on();
    return job;
  }

  void finish_and_compare(toy_job& job) {
    lift("slow");
    lift("hold-at-3999");
    BOOST_TEST_REQUIRE(job.end()["state"] == "completed");
    BOOST_TEST(job.gap_in_steps() == "");
    auto calm = submit(exact_job, {"--workers", "1"});
    BOOST_TEST_REQUIRE(calm.end()["state"] == "completed");
    BOOST_TEST((job.model_file() == calm.model_file()));
    must_run({"down", "--config-file", "cluster.ini"});
  }

  network_lab lab{4};
  settings exact_job{{"job.exact", "true"},
                     {"job.shards", "3"},
                     {"job.steps", "4000"},
                     {"job.cpus", "1"},
                     {"job.max-tries", "100"}};
};

bool lab_is_possible() {
  const auto obstacle = network_lab::obstacle();
  if (!obstacle.empty())
    skip("no network test, as " + obstacle);
  return obstacle.empty();
}

} // namespace

BOOST_AUTO_TEST_SUITE(network)

BOOST_AUTO_TEST_CASE(a_partitioned_node_is_evicted_and_joins_again_and_the_bits_are_the_same) {
  if (!lab_is_possible())
    return;
  lab_cluster cluster;
  auto job = cluster.start_job();
  const auto pids = pids_of(cluster.status(job.id));
  cluster.lab.cut(1, "0.0.0.0/0");
  const auto lost = job.events.next("lost");
  BOOST_TEST(lost["node"] == "a");
  BOOST_TEST(lost["cause"] == "fell silent");
  BOOST_TEST(pids_of(job.trains_on(2)) == (std::vector{pids[1], pids[2]}));
  job.steps_on();
  BOOST_TEST(is_alive(pids[0])); // Nobody could tell it yet.

  cluster.lab.heal(1);
  wait_for_death(pids[0]);
  BOOST_TEST(job.trains_on(3)["workers"][0]["node"] == "a");
  cluster.finish_and_compare(job);
}

BOOST_AUTO_TEST_CASE(a_link_cut_between_two_workers_costs_one_of_them_until_it_heals) {
  if (!lab_is_possible())
    return;
  lab_cluster cluster;
  auto job = cluster.start_job();
  cluster.lab.cut(1, network_lab::address_of(2));
  const auto lost = job.events.next("lost");
  BOOST_TEST(lost["node"] != "c");
  BOOST_TEST(contains(lost["cause"], "could not be reached by its peers"), lost);
  job.trains_on(2);
  BOOST_TEST(job.events.all("resumed").back()["pause_ms"] > 4000);
  BOOST_TEST(holds(job.events.all("notice").at(0)["message"], "gets no worker for 6 s"));
  job.steps_on();

  cluster.lab.heal(1);
  job.trains_on(3);
  cluster.finish_and_compare(job);
}

BOOST_AUTO_TEST_CASE(a_transfer_that_outlasts_every_deadline_is_not_cut_while_it_moves) {
  if (!lab_is_possible())
    return;
  lab_cluster cluster;
  auto job = cluster.submit({{"job.model", "mlp"},
                             {"model.hidden", "16384"},
                             {"job.cpus", "1"},
                             {"job.step-timeout", "4s"}},
                            {"--workers", "1"});
  job.trains_on(1);
  job.steps_on();
  for (int host = 1; host <= 3; ++host)
    cluster.lab.slow_down(host, "4mbit");
  cluster.must_run({"scale", job.id, "2"});
  job.trains_on(2);
  BOOST_TEST(job.events.all("resumed").back()["pause_ms"] > 6000);
  BOOST_TEST(job.events.all("ranked").size() == 2U);
  BOOST_TEST(job.events.all("lost").empty());
  cluster.must_run({"cancel", job.id});
  cluster.must_run({"down", "--config-file", "cluster.ini"});
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
