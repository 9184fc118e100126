#include "tests/integration/toy_cluster.hpp"

#include <boost/test/data/test_case.hpp>
#include <boost/test/unit_test.hpp>

#include <csignal>

namespace troupe::testing {
namespace {

void check_even_ranks_on_two_nodes(const json& ranked, int size) {
  const auto& workers = ranked["workers"];
  BOOST_TEST_REQUIRE(std::ssize(workers) == size);
  for (int rank = 0; rank < size; ++rank) {
    const auto& worker = workers[static_cast<size_t>(rank)];
    BOOST_TEST(worker["rank"] == rank);
    BOOST_TEST(worker["node"] == (rank < size / 2 ? "a" : "b"));
    BOOST_TEST(worker["node_rank"] == rank / (size / 2));
    BOOST_TEST(worker["local_rank"] == rank % (size / 2));
    BOOST_TEST(worker["local_world_size"] == size / 2);
  }
}

struct footprint {
  std::ptrdiff_t descriptors = 0;
  std::ptrdiff_t threads = 0;
  int64_t private_kib = 0;
};

footprint footprint_of(int pid) {
  const auto process = std::filesystem::path("/proc") / std::to_string(pid);
  const auto count = [&](const char* name) {
    return std::distance(std::filesystem::directory_iterator(process / name), {});
  };
  const auto status = read_file(process / "status");
  return {count("fd"), count("task"), std::stoll(status.substr(status.find("RssAnon:") + 8))};
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(regroup, toy_cluster)

BOOST_AUTO_TEST_CASE(eight_workers_are_cancelled_run_again_grow_to_twelve_and_are_cancelled) {
  start_nodes(2);
  auto first = submit({{"job.workers", "8"}});
  const auto ranked = first.trains_on(8);
  check_even_ranks_on_two_nodes(ranked, 8);
  BOOST_TEST(ranked["backend"] == "tcp");
  first.steps_on();
  must_run({"cancel", first.id});
  BOOST_TEST(first.end()["state"] == "cancelled");

  auto second = submit({{"job.workers", "8"}});
  const auto pids = sorted(pids_of(second.trains_on(8)));
  BOOST_TEST(pids == sorted(pids_of(ranked)));
  const auto before = second.steps_on();
  must_run({"scale", second.id, "12"});
  const auto grown = second.trains_on(12);
  check_even_ranks_on_two_nodes(grown, 12);
  BOOST_TEST(std::ranges::includes(sorted(pids_of(grown)), pids));
  BOOST_TEST(grown["step"] >= before);
  BOOST_TEST(second.steps_on() > grown["step"]);

  must_run({"cancel", second.id});
  BOOST_TEST(run({"wait", second.id}).status == 130);
  BOOST_TEST(second.gap_in_steps() == "");
  BOOST_TEST(second.events.all("lost").empty());
  BOOST_TEST(std::ranges::all_of(pids_of(grown), is_alive));
}

BOOST_DATA_TEST_CASE(survivors_keep_their_process_and_their_step_when_any_rank_dies,
                     boost::unit_test::data::make({1, 2}), nodes) {
  start_nodes(nodes);
  auto job = submit({{"job.workers", "4"}});
  auto pids = pids_of(job.trains_on(4));
  for (const int rank : {0, 3, 1}) {
    const auto before = job.steps_on();
    const int victim = pids.at(static_cast<size_t>(rank));
    std::erase(pids, victim);
    send_signal(victim, SIGKILL);
    const auto lost = job.events.next("lost");
    BOOST_TEST(lost["pid"] == victim);
    BOOST_TEST(contains(lost["cause"], "signal 9"));
    const auto ranked = job.events.next("ranked");
    BOOST_TEST(std::ranges::includes(sorted(pids_of(ranked)), sorted(pids)));
    BOOST_TEST(ranked["step"] >= before - 1);
    pids = pids_of(job.trains_on(4));
  }
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(training_goes_on_when_the_node_of_rank_zero_is_killed) {
  start_nodes(2);
  auto job = submit({{"job.workers", "2"}});
  const auto pids = pids_of(job.trains_on(2));
  job.steps_on();
  agents[0]->signal(SIGKILL);
  BOOST_TEST(job.events.next("lost")["pid"] == pids[0]);
  wait_for_death(pids[0]);
  BOOST_TEST(pids_of(job.trains_on(2))[0] == pids[1]);
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(survivors_go_on_while_the_replacement_is_still_preparing) {
  start_nodes(1);
  auto job = submit({{"job.workers", "3"}, {"job.model", "slow-starter"}});
  const auto pids = pids_of(job.trains_on(3));
  order("hold-prepare");
  send_signal(pids[0], SIGKILL);
  job.trains_on(2);
  wait_until_fired("hold-prepare");
  job.steps_on();

  // One that dies before it is ready never gets a rank, and costs no regroup.
  const int newcomer = pids_of(status(job.id)).back();
  send_signal(newcomer, SIGKILL);
  BOOST_TEST(job.events.next("lost")["rank"] == -1);
  lift("hold-prepare");
  const auto whole = job.trains_on(3);
  BOOST_TEST(whole["generation"] == 3);
  BOOST_TEST(std::ranges::count(pids_of(whole), newcomer) == 0);
}

BOOST_AUTO_TEST_CASE(drain_takes_out_that_rank_and_leaves_it_warm) {
  start_nodes(1);
  auto job = submit({{"job.workers", "3"}});
  const auto pids = pids_of(job.trains_on(3));
  job.steps_on();
  must_run({"drain", job.id, "0"});
  BOOST_TEST(pids_of(job.trains_on(2)) == (std::vector{pids[1], pids[2]}));
  must_run({"scale", job.id, "1"});
  job.trains_on(1);
  BOOST_TEST(run({"drain", job.id, "0"}).status == 2);
  job.steps_on();
  must_run({"scale", job.id, "3"});
  BOOST_TEST(sorted(pids_of(job.trains_on(3))) == sorted(pids));
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(under_min_workers_the_job_pauses_says_why_and_keeps_its_state) {
  start_supervisor();
  start_agent("a", {"--cpus", "1"});
  auto& second = start_agent("b", {"--cpus", "1"});
  auto job = submit({{"job.workers", "2"}, {"job.min-workers", "2"}, {"job.cpus", "1"}});
  const auto pids = pids_of(job.trains_on(2));
  const auto before = job.steps_on();
  second.signal(SIGKILL);
  job.events.next("paused");
  const auto waiting = status_saying(job, "no node has 1 CPU free");
  BOOST_TEST(waiting["state"] == "paused");
  BOOST_TEST(contains(waiting["reason"], "job.min-workers"));
  wait_for_death(pids[1]);

  start_agent("c", {"--cpus", "1"});
  const auto ranked = job.trains_on(2);
  BOOST_TEST(pids_of(ranked)[0] == pids[0]);
  BOOST_TEST(ranked["step"] >= before);
  job.steps_on();
  BOOST_TEST(job.gap_in_steps() == "");
}

BOOST_AUTO_TEST_CASE(workers_are_ranked_by_address_and_by_gpu_as_numbers) {
  start_supervisor();
  start_agent("a", {"--address", "127.0.0.10", "--gpus", "0"});
  start_agent("b", {"--address", "127.0.0.9", "--gpus", "10,2"});
  auto job = submit({{"job.workers", "auto"}, {"job.gpus", "1"}});
  std::vector<std::string> seen;
  const auto ranked = job.trains_on(3);
  for (const auto& worker : ranked["workers"])
    seen.push_back(worker["node"].get<std::string>() + worker["gpus"].dump());
  BOOST_TEST(seen == (std::vector<std::string>{"b[2]", "b[10]", "a[0]"}));
}

BOOST_AUTO_TEST_CASE(two_jobs_share_a_cluster_and_a_death_in_one_leaves_the_other_alone) {
  start_nodes(1);
  auto one = submit({{"job.workers", "2"}});
  auto other = submit({{"job.workers", "2"}});
  other.trains_on(2);
  send_signal(pids_of(one.trains_on(2))[0], SIGKILL);
  one.events.next("lost");
  one.trains_on(2);
  other.steps_on();
  BOOST_TEST(other.events.all("ranked").size() == 1U);
}

BOOST_DATA_TEST_CASE(descriptors_threads_and_memory_stay_flat_over_a_hundred_generations,
                     boost::unit_test::data::make({1, 2}), nodes) {
  start_nodes(nodes);
  auto job = submit({{"job.workers", "3"}, {"job.log-every", "1000"}});
  const int pid = pids_of(job.trains_on(3))[0];
  const auto churn = [&](int rounds) {
    for (int round = 0; round < rounds; ++round)
      for (const size_t size : {2U, 3U}) {
        must_run({"scale", job.id, std::to_string(size)});
        BOOST_TEST_REQUIRE(pids_of(job.trains_on(size))[0] == pid);
      }
  };
  churn(5);
  const auto early = footprint_of(pid);
  churn(50);
  wait_until("the descriptors and threads of ended generations to go", [&] {
    const auto late = footprint_of(pid);
    return late.descriptors <= early.descriptors && late.threads <= early.threads;
  });
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) // Their own memory grows.
  BOOST_TEST(footprint_of(pid).private_kib < early.private_kib + 4096);
#endif
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
