#pragma once

#include "model/data/data_set.hpp"
#include "tests/data/decoding.hpp"

namespace troupe::testing {

using numbers = std::vector<double>;
using texts = std::vector<std::string>;

/// Reads tables as a job of `mlp` does.
struct table_reading {
  data_set read(std::string_view train, std::string_view test = "") const {
    auto files = settings;
    files.train = dir.write("train.csv", train);
    if (!test.empty())
      files.test = dir.write("test.csv", test);
    return open_data_set(files, decoded_data_set(files).paths());
  }

  void check_read(std::string_view table, const numbers& features, const numbers& labels) const {
    const auto data = read(table);
    BOOST_TEST(values_of(data.train.inputs) == features, table);
    BOOST_TEST(values_of(data.train.labels.value()) == labels, table);
  }

  void check_bad(std::string_view train, const texts& words, std::string_view test = "") const {
    check_refused([&] { read(train, test); }, words);
  }

  temp_dir dir;
  data_settings settings{.format = data_format::table};
};

} // namespace troupe::testing
