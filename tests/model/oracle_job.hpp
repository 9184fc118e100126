#pragma once

#include "tests/model/crew.hpp"
#include "tests/model/plain_loop.hpp"

namespace troupe::testing {

struct oracle_job : toy_job {
  /// Trains on 1 to 4 ranks over each back end, and expects the plain loop's weights and losses.
  void check_matches(double tolerance = 2e-5) const {
    const plain_loop oracle(job(), train);
    const auto untrained = read_safetensors(make_trainer()->export_model());
    BOOST_TEST(largest_difference(untrained, oracle.weights()) > 0.01);
    for (const auto kind : cpu_backends)
      for (int size = 1; size <= 4; ++size)
        check_matches(oracle, crew(*this, size, kind), tolerance);
  }

  static void check_matches(const plain_loop& oracle, const crew& team, double tolerance) {
    BOOST_TEST_INFO_SCOPE(team.size() << " ranks over " << name_of(team.kind));
    std::vector<double> losses;
    for (const auto& step : team.train())
      losses.push_back(step.loss);
    BOOST_TEST(largest_difference({{"", losses}}, {{"", oracle.losses()}}) < tolerance);
    BOOST_TEST(largest_difference(read_safetensors(team[0].export_model()), oracle.weights()) <
               tolerance);
  }
};

} // namespace troupe::testing
