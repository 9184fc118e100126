#include "tests/model/crew.hpp"

namespace troupe::testing {
namespace {

/// Everything that a run reports.
auto outcome_of(const crew& team) {
  std::vector<double> numbers;
  for (const auto& step : team.train())
    numbers.push_back(step.loss);
  const auto scored = team.evaluate().value();
  numbers.insert(numbers.end(), {scored.loss, scored.accuracy.value()});
  return std::pair(numbers, team[0].export_model());
}

void check_exact(const toy_job& job) {
  const auto expected = outcome_of(crew(job, 1));
  for (const auto kind : cpu_backends)
    for (const int size : {2, 3, 4, 9})
      BOOST_TEST((outcome_of(crew(job, size, kind)) == expected), size << " on " << name_of(kind));
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(exact_mode, toy_job)

BOOST_AUTO_TEST_CASE(dropout_and_batch_norm_give_the_same_bits_on_any_number_of_ranks) {
  check_exact(set({"job.exact=true", "job.model=normed", "job.steps=20"}));
}

BOOST_AUTO_TEST_CASE(micro_batches_clipping_and_unused_parameters_give_the_same_bits) {
  check_exact(set({"job.exact=true", "job.model=routed", "job.steps=20", "job.shards=3",
                   "job.micro-batch=2", "optimizer.clip=0.3"}));
}

// The terms themselves travel when there are as many ranks as shards, and their sums otherwise.
BOOST_AUTO_TEST_CASE(one_pass_on_each_rank_gives_the_same_bits) {
  set({"job.exact=true", "job.shards=3", "optimizer.clip=0.3"});
  check_exact(set({"job.model=routed", "job.steps=20"}));
  check_exact(set({"job.model=mlp", "job.steps=3", "model.hidden=20000"})); // Several chunks.
  check_exact(set("job.shards=2")); // No other reduction is split between two ranks.
}

BOOST_AUTO_TEST_CASE(the_mlp_with_dropout_gives_the_same_bits) {
  check_exact(set({"job.exact=true", "job.model=mlp", "job.steps=20", "model.dropout=0.3"}));
  const auto with_dropout = outcome_of(crew(*this, 1));
  BOOST_TEST((outcome_of(crew(set("model.dropout=0"), 1)) != with_dropout));
}

BOOST_AUTO_TEST_CASE(ordinary_mode_does_not) {
  BOOST_TEST((outcome_of(crew(*this, 1)) != outcome_of(crew(*this, 3))));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
