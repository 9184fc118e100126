#include "tests/state/simulation.hpp"

#include <boost/test/unit_test.hpp>

#include <cstdlib>

namespace troupe::testing {
namespace {

uint32_t from_environment(const char* name, uint32_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : static_cast<uint32_t>(std::stoul(text));
}

/// Whether some seed finds that `bug` breaks the invariant that has these words.
bool catches(planted_bug bug, const char* words) {
  sim_tally tally;
  for (uint32_t seed = 1; seed <= 20'000; ++seed) {
    try {
      simulation(seed, bug, tally).run();
    } catch (const violation& caught) {
      if (std::string_view(caught.what()).find(words) != std::string_view::npos)
        return true;
    }
  }
  return false;
}

} // namespace

BOOST_AUTO_TEST_SUITE(simulated_cluster)

// SIM_SEED=N replays one seed and prints what happens. SIM_SEEDS=N sets how many are run,
// from SIM_FIRST on.
BOOST_AUTO_TEST_CASE(the_invariants_hold_and_the_job_ends_whatever_fails) {
  sim_tally tally;
  if (const auto seed = from_environment("SIM_SEED", 0); seed != 0) {
    BOOST_CHECK_NO_THROW(simulation(seed, planted_bug::none, tally, true).run());
    return;
  }
  int failures = 0;
  const auto first = from_environment("SIM_FIRST", 1);
  const auto end = first + from_environment("SIM_SEEDS", 6000);
  for (auto seed = first; seed < end && failures < 10; ++seed) {
    try {
      simulation(seed, planted_bug::none, tally).run();
    } catch (const std::exception& caught) {
      BOOST_ERROR("SIM_SEED=" << seed << ": " << caught.what());
      ++failures;
    }
  }
  for (const auto* what : {"kill",
                           "freeze",
                           "partition",
                           "lost messages",
                           "broken link",
                           "hang",
                           "scale",
                           "drain",
                           "node leaves",
                           "spoilt GPU",
                           "exception",
                           "lost: threw",
                           "move",
                           "set aside",
                           "supervisor crash",
                           "supervisor freeze",
                           "cancelled",
                           "completed",
                           "pause",
                           "hand-over",
                           "fall back",
                           "lost: fell silent",
                           "lost: hung",
                           "checkpoint asked for",
                           "parts collected",
                           "slices saved",
                           "slices saved at rest",
                           "slices handed over or levelled",
                           "step caught up"})
    BOOST_TEST(tally[what] >= 20, what << " happened only " << tally[what] << " times");
}

BOOST_AUTO_TEST_CASE(a_seed_replays_the_same_history) {
  sim_tally first;
  sim_tally second;
  simulation(7, planted_bug::none, first).run();
  simulation(7, planted_bug::none, second).run();
  BOOST_TEST(first.size() > 2U);
  BOOST_TEST((first == second));
}

BOOST_AUTO_TEST_CASE(it_catches_an_abort_before_all_are_fenced) {
  BOOST_TEST(catches(planted_bug::abort_before_fence, "aborted collective"));
}

BOOST_AUTO_TEST_CASE(it_catches_a_commit_after_the_fence) {
  BOOST_TEST(catches(planted_bug::commit_despite_fence, "aborted collective"));
}

BOOST_AUTO_TEST_CASE(it_catches_slices_that_are_dropped_before_the_vote) {
  BOOST_TEST(catches(planted_bug::drop_before_vote, "no step"));
}

BOOST_AUTO_TEST_CASE(it_catches_an_evicted_worker_that_a_restart_adopts) {
  BOOST_TEST(catches(planted_bug::eviction_not_stored, "never ranked again"));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
