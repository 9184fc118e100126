#include "tests/data/decoding.hpp"

#include <sys/stat.h>

#include <fstream>

using namespace troupe;
using namespace troupe::testing;

namespace {

struct mapped_decoding : decoding {
  /// Zeros that take no room on disk, and then `last`.
  void write_sparse(const std::string& start, uint64_t bytes, const std::string& last = "") const {
    dir.write(file.filename().string(), start);
    std::filesystem::resize_file(file, start.size() + bytes - last.size());
    std::ofstream(file, std::ios::app) << last;
  }

  std::string small = npy_start("<f4", {2, 2}) + bytes_of<float>({1, 2, 3, 4});
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(large_files, mapped_decoding)

BOOST_AUTO_TEST_CASE(a_file_of_100_gigabytes_is_used_where_it_lies) {
  constexpr int64_t rows = 25'000'000;
  write_sparse(npy_start("<f4", {rows, 1000}), rows * 4000, bytes_of<float>({7}));
  const auto decoded = decode_data_file(file, options);
  BOOST_TEST(std::filesystem::file_size(decoded.path()) == array_header::elements_offset);
  const mapped_array array(decoded.path(), file);
  BOOST_TEST(array.samples() == rows);
  BOOST_TEST(array.value(rows * 1000 - 1) == 7);
}

BOOST_AUTO_TEST_CASE(a_file_that_is_too_large_to_convert_is_refused_unread) {
  constexpr int64_t rows = 25'000'000;
  write_sparse(npy_start(">f4", {rows, 1000}), rows * 4000);
  check_refused([&] { decode_data_file(file, options); }, {"limit of 64 GiB", "big-endian"});
}

BOOST_AUTO_TEST_CASE(a_large_copy_is_kept_on_disk_without_a_name) {
  options.disk_from_bytes = 8;
  const auto decoded = decode_data_file(dir.write("packed", gzip(small)), options);
  const auto target = std::filesystem::read_symlink(decoded.path()).string();
  BOOST_TEST(!target.starts_with("/memfd:"), target);
  BOOST_TEST(target.ends_with("(deleted)"), target);
  BOOST_TEST(values_of({decoded.path(), file}) == (std::vector<double>{1, 2, 3, 4}));
}

BOOST_AUTO_TEST_CASE(writing_to_a_mapped_file_is_noticed_and_replacing_it_does_no_harm) {
  options.map_from_bytes = 0;
  const auto replaced = decode(small);
  const auto written = decode(small);
  std::ofstream(file, std::ios::app) << "more";
  check_refused([&] { written.check_unchanged(); }, {"my data.bin: ", "was written to"});
  replaced.check_unchanged();
  BOOST_TEST(values_of(replaced) == (std::vector<double>{1, 2, 3, 4}));
}

BOOST_AUTO_TEST_CASE(touching_a_mapped_file_does_no_harm) {
  options.map_from_bytes = 0;
  const auto decoded = decode_data_file(dir.write(file.filename().string(), small), options);
  const mapped_array touched(decoded.path(), file);
  const auto before = std::filesystem::last_write_time(file);
  std::filesystem::last_write_time(file, before + std::chrono::hours(1));
  BOOST_TEST((std::filesystem::last_write_time(file) != before));
  touched.check_unchanged();
  BOOST_TEST(values_of(touched) == (std::vector<double>{1, 2, 3, 4}));
}

BOOST_AUTO_TEST_SUITE_END()
