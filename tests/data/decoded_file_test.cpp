#include "tests/data/decoding.hpp"
#include "tests/model/idx_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <numeric>

using namespace troupe;
using namespace troupe::testing;
using namespace std::string_literals;

namespace {

struct idx_decoding : decoding {
  /// Writes a random array of `T`, perhaps gzipped, and expects to read it back.
  template <class T>
  void check_round_trip(std::mt19937& random) {
    std::vector<uint32_t> sizes(1 + random() % 4);
    std::ranges::generate(sizes, [&] { return 1 + random() % 9; });
    std::vector<T> values(std::accumulate(sizes.begin(), sizes.end(), 1U, std::multiplies()));
    std::ranges::generate(values, [&] { return static_cast<T>(static_cast<int32_t>(random())); });
    const auto bytes = idx_bytes(sizes, values);
    const auto array = decode(random() % 2 == 0 ? bytes : gzip(bytes));
    BOOST_TEST(array.samples() == sizes[0]);
    BOOST_TEST(std::ranges::equal(array.sample_shape(), std::span(sizes).subspan(1)));
    BOOST_TEST(std::ranges::equal(values_of(array), values));
  }

  toy_images images{40};
  std::string good = images.images_file();
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(data_files, idx_decoding)

BOOST_AUTO_TEST_CASE(random_arrays_of_every_type_come_back_as_written) {
  std::mt19937 random(7);
  for (int round = 0; round < 40; ++round) {
    check_round_trip<uint8_t>(random);
    check_round_trip<int8_t>(random);
    check_round_trip<int16_t>(random);
    check_round_trip<int32_t>(random);
    check_round_trip<float>(random);
    check_round_trip<double>(random);
  }
}

BOOST_AUTO_TEST_CASE(a_file_of_many_chunks_and_several_gzip_members_is_read_whole) {
  std::vector<int32_t> values(300'000);
  std::ranges::generate(values, std::minstd_rand(3));
  const auto bytes = idx_bytes({1000, 300}, values);
  const auto packed = gzip(bytes.substr(0, 3)) + gzip("") + gzip(bytes.substr(3));
  BOOST_TEST(std::ranges::equal(values_of(decode(packed)), values));
  BOOST_TEST(decode(packed).identity() == decode(bytes).identity());
}

BOOST_AUTO_TEST_CASE(the_decoded_copy_cannot_be_changed) {
  const auto fd = decode_data_file(dir.write("images", good)).array;
  BOOST_TEST(::pwrite(fd.get(), "x", 1, 0) == -1);
  BOOST_TEST(::ftruncate(fd.get(), 0) == -1);
}

BOOST_AUTO_TEST_CASE(a_file_cut_anywhere_is_refused) {
  for (const auto& bytes : {good, gzip(good)})
    for (size_t size = 3; size < bytes.size(); ++size)
      check_bad(bytes.substr(0, size), "truncated");
}

BOOST_AUTO_TEST_CASE(random_damage_to_a_gzip_file_never_changes_the_data) {
  std::mt19937 random(11);
  const auto packed = gzip(good);
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    auto bytes = packed;
    bytes[random() % (round % 2 == 0 ? 24 : bytes.size())] = static_cast<char>(random());
    try {
      BOOST_TEST(std::ranges::equal(values_of(decode(bytes)), images.pixels));
    } catch (const input_error&) {
      ++refused;
    }
  }
  BOOST_TEST(refused > 300);
}

BOOST_AUTO_TEST_CASE(a_wrong_gzip_checksum_is_called_corrupt) {
  auto packed = gzip(good);
  ++packed[packed.size() - 6];
  check_bad(packed, "corrupt");
}

BOOST_AUTO_TEST_CASE(bytes_after_the_data_are_refused) {
  check_bad(good + "x", "stray bytes");
  check_bad(gzip(good + "x"), "stray bytes");
  check_bad(gzip(good) + "x", "stray bytes");
}

BOOST_AUTO_TEST_CASE(a_header_that_cannot_be_right_is_refused_before_any_data_is_read) {
  const std::vector<uint8_t> few(10);
  check_bad(idx_bytes({4'000'000'000, 4'000'000'000, 4'000'000'000}, few), "too small");
  check_bad(idx_bytes({1'000'000, 1000}, few), "too small for the 1000000 x 1000 values");
  check_bad(gzip(idx_bytes({1'000'000, 1000}, few)), "too small");
  check_bad(idx_bytes({0, 28, 28}, few), "holds no data");
  check_bad(idx_bytes(std::vector<uint32_t>(9, 1), few), "9 dimensions");
}

BOOST_AUTO_TEST_CASE(a_file_of_another_kind_is_named_for_what_it_is) {
  check_bad("", "empty");
  check_bad(gzip(""), "empty");
  check_bad("label,pixel1\r\n3,0\r\n", "a text file");
  check_bad(gzip("<html>404</html>"), "a text file");
  check_bad("PK\x03\x04...", "a zip archive");
  check_bad(gzip(gzip(good)), "gzipped twice");
  check_bad("\0\0\x07\x01\0\0\0\0"s, "unknown format");
}

BOOST_AUTO_TEST_CASE(a_path_that_is_not_a_file_is_refused) {
  check_refused([&] { decode_data_file(dir / "gone"); }, {"gone: ", "No such file"});
  check_refused([&] { decode_data_file(dir.path()); }, {dir.path().string(), "folder"});
  check_refused([&] { decode_data_file(dir / "a\x1b[2J\nb"); }, {"a\\", "No such file"});
  BOOST_REQUIRE(::mkfifo((dir / "fifo").c_str(), 0600) == 0);
  check_refused([&] { decode_data_file(dir / "fifo"); }, {"a pipe"});
}

BOOST_AUTO_TEST_CASE(a_stop_request_ends_the_decoding) {
  const std::stop_source source;
  source.request_stop();
  check_refused([&] { decode_data_file(dir.write("images", good), {.stop = source.get_token()}); },
                {"cancelled"});
}

BOOST_AUTO_TEST_SUITE_END()
