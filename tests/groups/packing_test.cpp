#include "actors/calls/signals.hpp"
#include "tests/groups/group_lab.hpp"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <bit>
#include <random>
#include <set>

namespace troupe::testing {
namespace {

struct parcel {
  std::map<std::string, std::vector<std::optional<int16_t>>> table;
  std::tuple<uint64_t, int64_t, placement> numbers;
  std::vector<bool> flags;
  std::set<std::filesystem::path> paths;
  std::array<float, 2> pair{};

  bool operator==(const parcel&) const = default;

  static auto fields(auto& self) {
    return std::tie(self.table, self.numbers, self.flags, self.paths, self.pair);
  }
};

parcel random_parcel(std::mt19937_64& random) {
  parcel made{.numbers = {random(), random(), placement::spread}, .pair = {0.1F, -3e38F}};
  for (auto left = random() % 20; left > 0; --left) {
    const std::string name(random() % 4, static_cast<char>(random()));
    made.table[name].push_back(random() % 3 == 0 ? std::nullopt : std::optional<int16_t>(random()));
    made.flags.push_back(random() % 2 == 0);
    made.paths.insert(name);
  }
  return made;
}

template <class To, class From>
To sent_as(const From& value) {
  return unpacked<To>(*packed(value));
}

} // namespace

BOOST_AUTO_TEST_SUITE(packing)

BOOST_AUTO_TEST_CASE(any_value_arrives_as_it_was_and_no_part_of_one_does) {
  std::mt19937_64 random(4);
  for (int round = 0; round < 300; ++round) {
    const auto sent = random_parcel(random);
    const auto bytes = *packed(sent);
    BOOST_TEST((unpacked<parcel>(bytes) == sent));
    BOOST_CHECK_THROW(unpacked<parcel>(bytes.substr(0, random() % bytes.size())),
                      std::invalid_argument);
    const auto bits = random();
    BOOST_TEST(std::bit_cast<uint64_t>(sent_as<double>(std::bit_cast<double>(bits))) == bits);
  }
}

BOOST_AUTO_TEST_CASE(a_number_changes_its_type_only_if_it_fits) {
  BOOST_TEST(sent_as<uint8_t>(255) == 255);
  BOOST_TEST(sent_as<double>(-3) == -3);
  thrown_by<std::invalid_argument>([] { sent_as<uint8_t>(256); }, "256 does not fit");
  thrown_by<std::invalid_argument>([] { sent_as<size_t>(-1); }, "-1 does not fit");
  thrown_by<std::invalid_argument>([] { sent_as<float>(1e300); }, "1e+300 does not fit");
  thrown_by<std::invalid_argument>([] { sent_as<bool>(1); }, "an integer, where a bool is wanted");
}

BOOST_AUTO_TEST_CASE(tensors_keep_their_type_and_shape_and_one_over_the_limit_is_refused) {
  for (const auto type : {at::kBool, at::kBFloat16, at::kDouble, at::kComplexFloat}) {
    const auto whole = at::arange(12).view({3, 4}).to(type).conj();
    for (const auto& sent : {whole.t(), whole[1][2], whole.narrow(0, 0, 0)})
      BOOST_TEST(sent_as<at::Tensor>(sent).equal(sent));
  }
  BOOST_TEST(!sent_as<at::Tensor>(at::Tensor()).defined());
  thrown_by<std::length_error>([] { packed(at::zeros({1}).expand({int64_t{1} << 40U})); }, "2 GiB");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
