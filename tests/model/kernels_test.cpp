#include "model/tensors/kernels.hpp"
#include "net/comm/fixed_point.hpp"

#include <ATen/ATen.h>
#include <boost/test/unit_test.hpp>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

using namespace troupe::kernels;

BOOST_AUTO_TEST_SUITE(gradient_kernels)

BOOST_AUTO_TEST_CASE(fixed_point_agrees_with_plain_rounding_over_its_whole_range) {
  std::mt19937 random(3);
  std::uniform_real_distribution<double> fraction(-1, 1);
  std::vector<double> values(5003);
  for (auto& value : values)
    value = std::ldexp(fraction(random), 21 - static_cast<int>(random() % 70));
  std::vector<int64_t> sums(values.size(), 99);
  BOOST_TEST(add_fixed_point<double>(values, troupe::fixed_point::range / 2, true, sums.data()));
  BOOST_TEST(add_fixed_point<double>(values, troupe::fixed_point::range / 2, false, sums.data()));
  std::vector<double> back(values.size());
  from_fixed_point<double>(sums.data(), back);
  for (size_t at = 0; at < values.size(); ++at) {
    BOOST_TEST(sums[at] == 2 * std::llrint(values[at] * troupe::fixed_point::scale));
    BOOST_TEST(back[at] == static_cast<double>(sums[at]) / troupe::fixed_point::scale);
  }
}

BOOST_AUTO_TEST_CASE(a_bad_value_is_noticed_wherever_it_stands) {
  constexpr auto infinite = std::numeric_limits<float>::infinity();
  std::vector<int64_t> sums(77);
  for (size_t at = 0; at < sums.size(); ++at) {
    for (const float bad : {infinite, -infinite, std::nanf(""), -8.0F}) {
      std::vector<float> values(sums.size(), 1);
      values[at] = bad;
      BOOST_TEST(!add_fixed_point<float>(values, 8, at % 2 == 0, sums.data()));
      BOOST_TEST(!copy_within(values, 8, std::vector<float>(values.size()).data()));
      BOOST_TEST(std::isfinite(sum_of_squares<float>(values)) == std::isfinite(bad));
    }
  }
}

BOOST_AUTO_TEST_CASE(every_byte_is_scaled_to_the_bits_that_libtorch_gives) {
  const auto bytes = at::arange(300).to(at::kByte);
  const auto scaled = at::empty({300});
  scale_bytes({bytes.const_data_ptr<uint8_t>(), 300}, scaled.data_ptr<float>());
  BOOST_TEST(scaled.equal(bytes.to(at::kFloat).div(255)));
}

BOOST_AUTO_TEST_CASE(a_long_sum_of_squares_keeps_its_precision) {
  const std::vector<float> values(3'000'001, 0.1F);
  BOOST_TEST(sum_of_squares<float>(values) == 30'000.01, boost::test_tools::tolerance(1e-5));
}

BOOST_AUTO_TEST_SUITE_END()
