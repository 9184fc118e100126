// What every back end must do, with ranks as real processes: comm_conformance_test -- BACK_END.
// BACK_END is shared-memory (the default), tcp, tiered, nccl or nccl-double.

#include "tests/comm/process_world.hpp"
#include "tests/support/processes.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>
#include <iostream>
#include <random>

using namespace troupe::testing;
using namespace std::chrono_literals;
using boost::unit_test::precondition;

namespace {

bool is_shared_memory(boost::unit_test::test_unit_id) {
  return back_end() == "shared-memory";
}
bool is_tcp(boost::unit_test::test_unit_id) {
  return back_end() == "tcp";
}
bool is_for_cpus(boost::unit_test::test_unit_id) {
  return !back_end().starts_with("nccl");
}

bool is_real_nccl() {
  return back_end() == "nccl";
}

std::optional<rank_pool> pool;

struct shared_pool {
  shared_pool() {
    constexpr int skipped = 77;
    pool.emplace(back_end());
    if (const auto why = pool->why_unusable(); !why.empty()) {
      std::cout << "skipped: " << why << '\n' << std::flush;
      pool.reset();
      std::_Exit(skipped);
    }
  }
  ~shared_pool() { pool.reset(); }
};

void check_all_succeed(generation& world, int size) {
  for (int rank = 0; rank < size; ++rank)
    BOOST_TEST(world.outcome(rank) == "ok", "rank " << rank << ": " << world.outcome(rank));
  world.end();
}

void check_scenario(const std::string& scenario, std::initializer_list<int> sizes) {
  for (const int size : sizes) {
    BOOST_TEST_INFO_SCOPE(scenario << " on " << size << " ranks");
    generation world(*pool, size, scenario);
    check_all_succeed(world, size);
  }
}

/// After a fault, a rank may see an error before the fence reaches it.
void check_unwound(generation& world, int rank) {
  const auto outcome = world.outcome(rank);
  BOOST_TEST((outcome == "interrupted" || outcome.starts_with("error")), outcome);
}

void pause_at_random(std::mt19937& random, std::chrono::microseconds limit) {
  std::this_thread::sleep_for(std::chrono::microseconds(random() % limit.count()));
}

/// What a new rank 0 holds. CUDA makes threads and descriptors on first use, and keeps them.
census at_rest() {
  pool->kill(0);
  BOOST_REQUIRE(pool->why_unusable().empty());
  const auto unused = pool->census_of(0);
  check_scenario("once", {3, 3, 3});
  const auto used = pool->census_of(0);
  return is_for_cpus(0) ? census{unused.threads, unused.descriptors, 0, used.resident_kb} : used;
}

// Teardown may end in the background, so this waits for it.
void check_back_to(const census& before) {
  census now;
  BOOST_CHECK_NO_THROW(wait_until("threads and descriptors to be freed", [&] {
    now = pool->census_of(0);
    return now.threads <= before.threads && now.descriptors <= before.descriptors;
  }));
  BOOST_TEST(now.threads <= before.threads);
  BOOST_TEST(now.descriptors <= before.descriptors);
  BOOST_TEST(now.shared_mappings == 0);
}

} // namespace

BOOST_TEST_GLOBAL_FIXTURE(shared_pool);

BOOST_AUTO_TEST_CASE(every_type_is_reduced_in_every_way) {
  check_scenario("types", {1, 2, 3});
}

BOOST_AUTO_TEST_CASE(tensors_of_any_length_are_reduced) {
  check_scenario("lengths", {2, 3});
}

BOOST_AUTO_TEST_CASE(any_type_is_broadcast_from_any_root) {
  check_scenario("broadcasts", {1, 2, 3});
}

BOOST_AUTO_TEST_CASE(shares_are_gathered_and_scattered) {
  check_scenario("shares", {1, 2, 3});
}

BOOST_AUTO_TEST_CASE(buffers_of_any_length_travel_between_any_two) {
  check_scenario("transfers", {2, 3});
}

BOOST_AUTO_TEST_CASE(exposed_tensors_are_reduced_and_broadcast_like_any_other) {
  check_scenario("exposed", {1, 2, 3, 4});
}

BOOST_AUTO_TEST_CASE(all_copy_a_tensor_that_one_rank_has_no_room_to_expose,
                     *precondition(is_shared_memory)) {
  check_scenario("exposed_past_limit", {2, 3});
}

BOOST_AUTO_TEST_CASE(all_ranks_get_the_same_bits) {
  generation world(*pool, 4, "rounding");
  check_all_succeed(world, 4);
  for (int rank = 1; rank < 4; ++rank)
    BOOST_TEST(world.await(rank, "digest") == world.await(0, "digest"));
}

BOOST_AUTO_TEST_CASE(a_hook_on_another_thread_can_start_an_operation) {
  check_scenario("from_hook", {2});
}

BOOST_AUTO_TEST_CASE(cpu_tensors_travel_on_every_back_end) {
  check_scenario("host_tensors", {2});
}

BOOST_AUTO_TEST_CASE(bad_arguments_are_refused_and_spoil_nothing) {
  check_scenario("bad_arguments", {1, 2});
}

BOOST_AUTO_TEST_CASE(ranks_that_disagree_get_an_error, *precondition(is_for_cpus)) {
  for (const auto* scenario : {"other_length", "other_type"}) {
    generation world(*pool, 3, scenario);
    for (const int rank : {0, 1})
      BOOST_TEST(world.outcome(rank).find("disagree") != std::string::npos, world.outcome(rank));
    world.end();
    check_unwound(world, 2);
  }
}

BOOST_AUTO_TEST_CASE(an_operation_that_finished_fails_only_if_a_fence_came_before_wait) {
  for (const bool fenced : {false, true}) {
    generation world(*pool, 3, "late_wait");
    for (const int rank : {0, 1})
      BOOST_TEST(world.outcome(rank) == "ok");
    if (fenced)
      world.fence(2);
    world.keys().put("go", "");
    BOOST_TEST(world.outcome(2) == (fenced ? "interrupted" : "ok"));
    world.end();
  }
}

BOOST_AUTO_TEST_CASE(abort_frees_ranks_whose_peer_never_starts_the_operation) {
  generation world(*pool, 3, "late_start");
  world.await_all("starting");
  world.end();
  for (int rank = 0; rank < 3; ++rank)
    BOOST_TEST(world.outcome(rank) == "interrupted");
}

BOOST_AUTO_TEST_CASE(abort_frees_ranks_whose_peer_never_joins) {
  for (const int absent : {0, 2}) {
    generation world(*pool, 3, "once", {absent});
    std::this_thread::sleep_for(50ms); // Lets them get stuck; the test holds either way.
    world.end();
    for (const int rank : {1, 2 - absent}) {
      BOOST_TEST(world.outcome(rank) == "interrupted");
      BOOST_TEST(!world.has_reported(rank, "connected"));
    }
  }
  check_scenario("once", {3});
}

BOOST_AUTO_TEST_CASE(survivors_regroup_when_a_peer_is_killed_in_a_collective) {
  std::mt19937 random(1);
  for (const int victim : {0, 2}) {
    generation world(*pool, 3, "endless");
    world.await_all("looping");
    pause_at_random(random, 10ms);
    pool->kill(victim);
    world.evict(victim);
    world.end();
    for (const int rank : {1, 2 - victim})
      check_unwound(world, rank);
  }
  check_scenario("once", {2, 3});
}

BOOST_AUTO_TEST_CASE(a_peer_frozen_in_a_collective_holds_nobody_and_changes_nothing_once_woken) {
  std::mt19937 random(2);
  for (int round = 0; round < 8; ++round) {
    generation world(*pool, 3, "endless");
    world.await_all("looping");
    pause_at_random(random, 10ms);
    pool->freeze(2);
    world.evict(2);
    world.end();
    for (const int rank : {0, 1})
      BOOST_TEST(world.outcome(rank) == "interrupted");

    generation next(*pool, 2, "late_start");
    next.await_all("starting");
    // Never fenced, it could be handed junk by NCCL: this is why an evicted worker is no source.
    pool->at(2).signal(SIGCONT);
    next.keys().put("go", "");
    check_all_succeed(next, 2);
    pool->at(2).type("abort\n");
    world.await(2, "closed");
    if (is_for_cpus(0))
      check_unwound(world, 2);
  }
}

BOOST_AUTO_TEST_CASE(abort_at_any_moment_never_yields_junk) {
  std::mt19937 random(3);
  for (int round = 0; round < 40; ++round) {
    const int size = 2 + round % 3;
    generation world(*pool, size, "endless");
    world.await_all(round % 4 == 0 ? "connected" : "looping");
    pause_at_random(random, 10ms);
    world.end();
    for (int rank = 0; rank < size; ++rank)
      BOOST_TEST(world.outcome(rank) == "interrupted");
  }
}

BOOST_AUTO_TEST_CASE(a_hundred_generations_leave_threads_descriptors_and_memory_flat) {
  const auto before = at_rest();
  for (int round = 0; round < 100; ++round) {
    // Every other one is aborted with an operation pending.
    generation world(*pool, 3, "late_start");
    world.await_all("starting");
    if (round % 2 == 0) {
      world.keys().put("go", "");
      check_all_succeed(world, 3);
    } else {
      world.end();
    }
  }
  check_back_to(before);
#ifndef __SANITIZE_ADDRESS__ // It holds on to freed memory.
  BOOST_TEST(pool->census_of(0).resident_kb - before.resident_kb <
             (is_real_nccl() ? 100'000 : 20'000));
#endif
}

BOOST_AUTO_TEST_CASE(connecting_can_be_aborted_at_any_moment) {
  const auto before = at_rest();
  std::mt19937 random(4);
  int cut_short = 0;
  for (int round = 0; round < 30; ++round) {
    generation world(*pool, 3, "endless", {2});
    if (round % 5 == 0)
      world.fence(0);
    world.begin(2);
    pause_at_random(random, (round + 1) * (is_real_nccl() ? 20'000us : 100us));
    world.end();
    for (int rank = 0; rank < 3; ++rank)
      BOOST_TEST(world.outcome(rank) == "interrupted");
    cut_short += world.has_reported(0, "connected") ? 0 : 1;
  }
  BOOST_TEST(cut_short >= 6);
  check_scenario("once", {3});
  if (!is_real_nccl()) // It keeps the listener of an id whose ranks never all came.
    check_back_to(before);
}

BOOST_AUTO_TEST_CASE(tcp_names_the_peer_that_died, *precondition(is_tcp)) {
  generation world(*pool, 3, "late_start");
  world.await_all("starting");
  pool->kill(0);
  world.evict(0);
  BOOST_TEST(world.outcome(1).starts_with("error, suspect 0: cannot reach rank 0"),
             world.outcome(1));
  world.end();
  // Rank 2 may be waiting for rank 1, which it must not blame.
  BOOST_TEST(
      (world.outcome(2) == "interrupted" || world.outcome(2).starts_with("error, suspect 0")),
      world.outcome(2));
}

BOOST_AUTO_TEST_CASE(a_peer_that_froze_while_connecting_is_abandoned_at_once,
                     *precondition(is_tcp)) {
  const auto before = at_rest();
  generation world(*pool, 2, "once", {1});
  wait_until("rank 0 to listen", [&] { return world.keys().has("tcp/secret"); });
  pool->freeze(0);
  world.evict(0);
  world.begin(1);
  wait_until("rank 1 to listen", [&] { return world.keys().has("tcp/address 1"); });
  world.end();
  BOOST_TEST(world.outcome(1) == "interrupted");
  BOOST_TEST(pool->census_of(1).descriptors <= before.descriptors);
  pool->kill(0);
}
