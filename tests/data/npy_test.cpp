#include "tests/data/decoding.hpp"

#include <numeric>
#include <random>

using namespace troupe;
using namespace troupe::testing;

namespace {

/// `values` with the first index changing fastest, rather than the last.
template <class T>
std::vector<T> in_fortran_order(const std::vector<T>& values, const std::vector<int64_t>& shape) {
  std::vector<T> stored(values.size());
  for (size_t index = 0; index < values.size(); ++index) {
    size_t place = 0;
    size_t rest = index;
    for (auto axis = shape.size(); axis-- > 0;) {
      const auto size = static_cast<size_t>(shape[axis]);
      place = place * size + rest % size;
      rest /= size;
    }
    stored[place] = values[index];
  }
  return stored;
}

struct npy_decoding : decoding {
  /// Stores a random array in a random way, and expects to read it back.
  template <class T>
  void check_round_trip(const std::string& code) {
    std::vector<int64_t> shape(1 + random() % 4);
    std::ranges::generate(shape, [&] { return 1 + random() % 6; });
    std::vector<T> values(std::accumulate(shape.begin(), shape.end(), 1UL, std::multiplies()));
    std::ranges::generate(values, [&] { return static_cast<T>(static_cast<int64_t>(random())); });
    const bool big_endian = random() % 2 == 0;
    const bool fortran = random() % 2 == 0;
    const auto version = static_cast<char>(1 + random() % 3);
    const auto start = npy_start((big_endian ? ">" : "<") + code, shape, fortran, version);
    const auto bytes =
        start + bytes_of(fortran ? in_fortran_order(values, shape) : values, big_endian);
    options.map_from_bytes = random() % 2 * 1'000'000;
    options.disk_from_bytes = random() % 1000;
    const auto array = decode(random() % 3 == 0 ? gzip(bytes) : bytes);
    BOOST_TEST(std::ranges::equal(array.shape(), shape), start);
    BOOST_TEST(values_of(array) == std::vector<double>(values.begin(), values.end()), start);
    BOOST_TEST(array.identity() ==
               decode(npy_start("<" + code, shape) + bytes_of(values)).identity());
  }

  std::mt19937_64 random{3};
  std::string six = bytes_of<float>({1, 2, 3, 4, 5, 6});
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(npy_files, npy_decoding)

BOOST_AUTO_TEST_CASE(random_arrays_come_back_in_any_order_of_axes_and_of_bytes) {
  for (int round = 0; round < 30; ++round) {
    check_round_trip<uint8_t>("u1");
    check_round_trip<int8_t>("i1");
    check_round_trip<uint16_t>("u2");
    check_round_trip<int16_t>("i2");
    check_round_trip<uint32_t>("u4");
    check_round_trip<int32_t>("i4");
    check_round_trip<uint64_t>("u8");
    check_round_trip<int64_t>("i8");
    check_round_trip<float>("f4");
    check_round_trip<double>("f8");
  }
}

BOOST_AUTO_TEST_CASE(fortran_order_lists_the_first_column_first) {
  const auto array = decode(npy_start("<f4", {2, 3}, /*fortran=*/true) + six);
  BOOST_TEST(values_of(array) == (std::vector<double>{1, 3, 5, 2, 4, 6}));
}

BOOST_AUTO_TEST_CASE(an_array_of_many_chunks_is_transposed_whole) {
  std::vector<int32_t> values(300'000);
  std::iota(values.begin(), values.end(), 0);
  const auto stored = bytes_of(in_fortran_order(values, {1000, 300}), /*big_endian=*/true);
  const auto array = decode(npy_start(">i4", {1000, 300}, /*fortran=*/true) + stored);
  BOOST_TEST(std::ranges::equal(values_of(array), values));
}

BOOST_AUTO_TEST_CASE(halves_and_booleans_have_their_values) {
  const auto halves = bytes_of<uint16_t>({0x3c00, 0xc100, 0x0001, 0x7bff});
  BOOST_TEST(values_of(decode(npy_start("<f2", {4}) + halves)) ==
             (std::vector<double>{1, -2.5, 0x1p-24, 65504.0}));
  BOOST_TEST(values_of(decode(npy_start("|b1", {2}) + bytes_of<uint8_t>({1, 0}))) ==
             (std::vector<double>{1, 0}));
}

BOOST_AUTO_TEST_CASE(headers_of_other_writers_are_understood) {
  for (const auto* literal : {R"({"shape":(2,3),"fortran_order":False,"descr":"<f4"})",
                              "{ 'descr' : '=f4', 'fortran_order' : False, 'shape' : (2L, 3L,) }"})
    BOOST_TEST(decode(npy_described(literal) + six).sample_size() == 3);
}

BOOST_AUTO_TEST_CASE(what_is_no_array_of_numbers_is_named) {
  check_bad(npy_start("|O", {6}) + six, "pickled");
  check_bad(npy_start("<U1", {6}) + six, "the type \"<U1\"");
  check_bad(npy_start("<c8", {3}) + six, "the type \"<c8\"");
  check_bad(npy_described("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (6,)}") + six,
            "named fields");
  check_bad(npy_start("<f4", {}) + six, "0 dimensions");
  check_bad(npy_start("<f4", {0, 3}), "holds no data");
  check_bad(npy_start("<f4", {-2, -3}) + six, "damaged");
  check_bad(npy_described("{'descr': '<f4', 'shape': (6,)}") + six, "damaged");
  check_bad(npy_start("<f4", {6}, false, 4) + six, "version 4");
  check_bad(npy_start("<f4", {5}) + six, "stray bytes");
}

BOOST_AUTO_TEST_CASE(a_header_that_claims_more_than_the_file_holds_is_refused_unread) {
  for (const bool fortran : {false, true}) {
    const auto bytes = npy_start("<f4", {1'000'000, 1'000'000}, fortran) + six;
    check_bad(bytes, "too small for the 1000000 x 1000000 values");
    check_bad(gzip(bytes), "too small for the 1000000 x 1000000 values");
  }
  check_bad(npy_start("<f4", {int64_t{1} << 62, 4}), "too small");
  check_bad(npy_described("{}", 2).substr(0, 8) + "\xff\xff\xff\xff", "over the limit");
}

BOOST_AUTO_TEST_CASE(a_file_cut_anywhere_is_refused) {
  const auto bytes = npy_start("<f4", {2, 3}) + six;
  for (size_t size = 6; size < bytes.size(); ++size)
    check_bad(bytes.substr(0, size), "truncated");
}

BOOST_AUTO_TEST_SUITE_END()
