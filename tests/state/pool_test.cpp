#include "actors/state/pool.hpp"
#include "actors/state/quarantine.hpp"
#include "base/errors.hpp"

#include <boost/test/unit_test.hpp>

#include <random>

namespace troupe::testing {
namespace {

struct two_nodes {
  two_nodes() {
    nodes.add_node({.name = "a", .address = "127.0.0.1", .cpus = 2000});
    nodes.add_node({.name = "b", .address = "127.0.0.1", .cpus = 1000});
  }

  void add_gpus() {
    nodes.add_node({.name = "b", .address = "127.0.0.1", .cpus = 1000, .gpus = {2, 10}});
  }

  lease lend(const demand& needs, job_id job = 1) { return nodes.lend(job, needs).value().terms; }

  pool nodes;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(placement, two_nodes)

BOOST_AUTO_TEST_CASE(workers_that_reserve_nothing_are_spread_evenly) {
  for (int count = 0; count < 8; ++count)
    lend({});
  BOOST_TEST(nodes.workers_on("a").size() == 4U);
  BOOST_TEST(nodes.workers_on("b").size() == 4U);
}

BOOST_AUTO_TEST_CASE(fractions_add_up_and_come_back) {
  const demand half{.cpus = 500};
  for (int count = 0; count < 6; ++count)
    lend(half);
  BOOST_TEST(!nodes.lend(2, half));
  BOOST_TEST(nodes.shortage(half) == "no node has 0.5 CPU free for another worker");
  nodes.give_back(1);
  BOOST_TEST(nodes.status().front().free_cpus == 500);
  BOOST_TEST(lend(half, 2).worker == 1);
}

BOOST_AUTO_TEST_CASE(a_warm_worker_serves_only_its_own_program_and_not_once_it_retires) {
  nodes.set_open("b", false);
  const auto warm = lend({.program = "/one"}).worker;
  nodes.give_back(warm);
  BOOST_TEST(nodes.lend(2, {.program = "/other"})->is_new);
  BOOST_TEST(lend({.program = "/one"}, 3).worker == warm);
  nodes.retire(warm);
  nodes.give_back(warm);
  BOOST_TEST(nodes.lend(4, {.program = "/one"})->is_new);
}

BOOST_AUTO_TEST_CASE(a_closed_node_gets_no_worker) {
  nodes.set_open("a", false);
  BOOST_TEST(lend({}).node == "b");
  BOOST_TEST(lend({}).node == "b");
}

BOOST_AUTO_TEST_CASE(by_default_each_worker_takes_a_gpu_of_its_own) {
  add_gpus();
  const auto needs = nodes.demand_of({});
  BOOST_TEST(nodes.automatic_size(needs) == 2);
  BOOST_TEST(lend(needs).gpus != lend(needs).gpus);
  BOOST_TEST(!nodes.lend(1, needs));
}

BOOST_AUTO_TEST_CASE(a_shared_gpu_stays_with_its_job_when_the_worker_that_reserved_it_dies) {
  add_gpus();
  auto needs = nodes.demand_of({});
  needs.workers_per_gpu = 2;
  const auto first = lend(needs);
  for (int more = 0; more < 3; ++more)
    lend(needs);
  nodes.remove(first.worker);
  BOOST_TEST(!nodes.lend(2, needs));
  BOOST_TEST(!nodes.lend(1, nodes.demand_of({})));
  BOOST_TEST(lend(needs).gpus == first.gpus);
}

BOOST_AUTO_TEST_CASE(a_gpu_that_is_ruled_out_is_neither_given_nor_shown) {
  add_gpus();
  const auto needs = nodes.demand_of({});
  nodes.rule_out_gpu("b", 2, 1, "bad");
  const auto got = lend(needs);
  BOOST_TEST(got.kind.visible_gpus == std::vector{10});
  BOOST_TEST(got.device == 0);
  BOOST_TEST(!nodes.lend(1, needs));
  BOOST_TEST(lend(needs, 2).gpus == std::vector{2});
  nodes.rule_out_gpu("b", 10, 0, "worse");
  BOOST_TEST((nodes.all_gpus_ruled_out(1) && !nodes.all_gpus_ruled_out(2)));
  BOOST_TEST(!nodes.add_idle(got));
}

BOOST_AUTO_TEST_CASE(a_warm_worker_keeps_its_gpu_and_its_number_for_that) {
  add_gpus();
  const auto needs = nodes.demand_of({});
  nodes.remove(std::pair{lend(needs), lend(needs)}.first.worker);
  nodes.give_back(2);
  nodes.rule_out_gpu("b", 2, 3, "bad");
  for (const job_id job : {2, 3}) {
    const auto warm = lend(needs, job);
    BOOST_TEST((warm.worker == 2 && warm.gpus == std::vector{10} && warm.device == 1));
    nodes.give_back(2);
  }
}

BOOST_AUTO_TEST_CASE(workers_that_may_share_take_a_gpu_each_first) {
  add_gpus();
  auto needs = nodes.demand_of({});
  needs.workers_per_gpu = 2;
  const std::vector<lease> got{lend(needs), lend(needs), lend(needs), lend(needs)};
  for (size_t at = 0; at < got.size(); ++at) {
    BOOST_TEST(got[at].kind.cuda);
    BOOST_TEST(got[at].gpus == std::vector{at % 2 == 0 ? 2 : 10});
    BOOST_TEST(got[at].device == static_cast<int>(at % 2));
    BOOST_TEST(got[at].gpu_share == (at < 2 ? 1000 : 0));
    BOOST_TEST(got[at].kind.own_host_id == (at >= 2));
  }
}

BOOST_AUTO_TEST_CASE(gpus_that_are_asked_for_are_never_overbooked) {
  add_gpus();
  const auto needs = nodes.demand_of({.gpus = 2000});
  BOOST_TEST(lend(needs).gpus == (std::vector{2, 10}));
  BOOST_TEST(!nodes.lend(1, needs));
}

BOOST_AUTO_TEST_CASE(the_device_follows_the_cluster_unless_it_is_named) {
  BOOST_TEST(!nodes.demand_of({}).cuda);
  BOOST_CHECK_THROW(nodes.demand_of({.device = device_kind::cuda}), input_error);
  add_gpus();
  BOOST_TEST(nodes.demand_of({.device = device_kind::cpu}).gpus == 0);
  BOOST_TEST(!nodes.demand_of({.gpus = 0}).cuda);
}

BOOST_AUTO_TEST_CASE(a_packed_group_takes_the_node_that_holds_it_and_grows_there) {
  nodes.add_node({.name = "c", .address = "127.0.0.1", .cpus = 4000});
  const demand needs{.cpus = 1000, .group = 7};
  nodes.lend_all(needs, 3, {.packed = true});
  BOOST_TEST(nodes.workers_on("c").size() == 3U);
  nodes.lend_all(needs, 3, {.packed = true});
  BOOST_TEST(nodes.workers_on("c").size() == 4U);
  BOOST_TEST(nodes.workers_on("a").size() == 2U);
}

BOOST_AUTO_TEST_CASE(a_group_is_told_when_enough_is_free_but_not_in_one_place) {
  const demand needs{.cpus = 1500, .group = 7};
  BOOST_TEST(nodes.lend_all(needs, 2, {}).empty());
  BOOST_TEST(nodes.shortage(needs, 2) ==
             "there is room for 1 of 2 workers with 1.5 CPU each: what is "
             "free is split over nodes or GPUs");
}

BOOST_AUTO_TEST_CASE(a_group_gets_all_or_nothing_and_all_whenever_that_fits_one_by_one) {
  add_gpus();
  nodes.add_node({.name = "c", .cpus = 8000, .gpus = {0, 1, 2}, .resources = {{"disk", 2000}}});
  std::mt19937 random(1);
  const auto among = [&](std::vector<milli> amounts) { return amounts[random() % amounts.size()]; };
  int granted = 0;
  for (job_id group = 1; group < 2000; ++group) {
    demand needs{
        .cpus = among({0, 300, 1000}), .gpus = among({0, 250, 400, 1000, 2000}), .group = group};
    needs.cuda = needs.gpus > 0;
    if (random() % 3 == 0)
      needs.resources["disk"] = among({300, 1000});
    const int count = static_cast<int>(among({1, 2, 3, 5}));
    auto trial = nodes;
    int fitting = 0;
    while (fitting < count && trial.lend(group, needs))
      ++fitting;
    nodes.lend_all(needs, count, {.packed = random() % 2 == 0});
    BOOST_TEST_REQUIRE(std::ssize(nodes.workers_of(group)) == (fitting == count ? count : 0));
    granted += fitting == count ? 1 : 0;
    for (const auto id : nodes.workers_of(group - 3))
      nodes.remove(id);
  }
  BOOST_TEST((granted > 200 && granted < 1800));
}

BOOST_AUTO_TEST_CASE(a_node_that_fails_again_is_kept_out_twice_as_long) {
  using namespace std::chrono_literals;
  quarantine bad;
  bad.add("b", "one worker failed", 10s);
  bad.add("b", "and its neighbour", 10s);
  bad.advance(9s);
  BOOST_TEST(bad.nodes().contains("b"));
  bad.advance(1s);
  BOOST_TEST(bad.nodes().empty());
  bad.add("b", "again", 10s);
  BOOST_TEST(bad.reason("b") == "node b gets no worker for 20 s: again");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
