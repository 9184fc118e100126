#include "model/exchange/balancer.hpp"
#include "tests/model/declared_loop.hpp"
#include "tests/model/oracle_job.hpp"

#include <mutex>

namespace troupe::testing {
namespace {

/// Trains to the end with the shares that follow from the members' times for a unit.
template <class Member>
void train_unevenly(const crew_of<Member>& team, const std::vector<double>& seconds,
                    const unit_limits& limits) {
  timed_window window{1, 1, limits};
  for (const auto each : seconds)
    window.members.push_back({1, each});
  std::atomic<int> uneven = 0;
  team.run([&](Member& member, communicator& comm) {
    for (int round = 0; round < 5; ++round)
      member.balancing()->take(window);
    uneven += member.balancing()->dealt().are_even() ? 0 : 1;
    while (member.has_next_step(comm, {}))
      member.step(comm, {});
  });
  BOOST_TEST(uneven == team.size());
  for (int rank = 1; rank < team.size(); ++rank)
    BOOST_TEST((team[rank].export_state() == team[0].export_state()));
}

/// The sizes of each rank's passes in the first step.
struct first_passes {
  void note(int64_t step, int rank, int64_t samples) {
    const std::scoped_lock lock(mutex);
    if (step == 0)
      sizes[rank].push_back(samples);
  }

  std::mutex mutex;
  std::map<int, std::vector<int64_t>> sizes;
};

using sizes_by_rank = decltype(first_passes::sizes);

struct uneven_job : oracle_job {
  sizes_by_rank passes_of(const crew& team, const std::vector<double>& seconds, int64_t units) {
    first_passes seen;
    const scoped_probe probe([&](const batch& samples, torch::nn::Module&, model_output&) {
      seen.note(samples.step, samples.rank, samples.inputs.size(0));
    });
    train_unevenly(team, seconds, {units});
    return seen.sizes;
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(uneven_shares, uneven_job)

BOOST_AUTO_TEST_CASE(they_match_a_plain_loop_and_enlarge_no_pass) {
  const plain_loop oracle(job(), train);
  for (const auto kind : cpu_backends) {
    const crew team(*this, 2, kind);
    BOOST_TEST((passes_of(team, {3, 1}, 16) == sizes_by_rank{{0, {4}}, {1, {6, 6}}}));
    BOOST_TEST(largest_difference(read_safetensors(team[0].export_model()), oracle.weights()) <
               2e-5);
  }
}

BOOST_AUTO_TEST_CASE(batch_norm_and_dropout_keep_their_micro_batches_also_when_rank_0_has_none) {
  set({"job.model=normed", "job.steps=20", "optimizer.name=sgd"});
  const crew even(*this, 4);
  even.train();
  for (const auto kind : cpu_backends) {
    const crew team(*this, 4, kind);
    BOOST_TEST(
        (passes_of(team, {9, 1, 1.5, 1.5}, 4) == sizes_by_rank{{1, {4, 4}}, {2, {4}}, {3, {4}}}));
    BOOST_TEST(weights_apart(team[0], even[0]) < 2e-5);
  }
}

BOOST_AUTO_TEST_CASE(exact_mode_gives_the_same_bits_with_and_without_a_sharded_optimizer) {
  set({"job.exact=true", "job.shards=4", "job.model=normed", "job.steps=20"});
  const crew alone(*this, 1);
  alone.train();
  for (const auto* sharded : {"job.shard-optimizer=false", "job.shard-optimizer=true"}) {
    const crew team(set(sharded), 4);
    team.run([](trainer& member, communicator& comm) {
      for (int round = 0; round < 5; ++round)
        member.balancing()->take({1, 1, {4}, {{1, 9}, {1, 1}, {1, 9}, {1, 1}}});
      if (member.balancing()->dealt().are_even())
        throw std::logic_error("the shares are even");
      while (member.has_next_step(comm, {}))
        member.step(comm, {});
      member.evaluate(comm, {}, [] {});
    });
    BOOST_TEST((team[0].export_model() == alone[0].export_model()));
  }
}

BOOST_FIXTURE_TEST_CASE(a_loops_samples_follow_them_with_the_same_result, declared_job) {
  set("job.batch=12");
  const loop_crew alone(*this, 1);
  alone.train();
  for (const auto* declares : {"model.declare=no", "model.declare=yes"}) {
    first_passes seen;
    in_forward = [&](step& now, parts&) {
      seen.note(now.number(), now.rank(), now.samples().numel());
    };
    const loop_crew team(with(declares), 3);
    train_unevenly(team, {9, 1, 1}, {12, 2, 6});
    in_forward = nullptr;
    BOOST_TEST((seen.sizes == sizes_by_rank{{0, {2}}, {1, {5}}, {2, {5}}}));
    BOOST_TEST(weights_apart(team[0], alone[0]) < 1e-4);
  }
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
