#include "model/data/data_set.hpp"
#include "tests/model/decoded_data.hpp"
#include "tests/model/idx_files.hpp"

using namespace troupe;
using namespace troupe::testing;

namespace {

struct four_files {
  data_set open() const {
    auto data = open_data_set(files, decoded_data().add(files));
    check_classes(data, toy_images::classes);
    return data;
  }

  void check_bad(const std::vector<std::string>& words) const {
    check_refused([&] { open(); }, words);
  }

  temp_dir dir;
  data_settings files = write_data(dir, toy_images(5), toy_images(3));
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(data_sets, four_files)

BOOST_AUTO_TEST_CASE(files_that_fit_each_other_open) {
  dir.write("test-labels", idx_bytes<float>({3, 1}, {0, 9, 2}));
  const auto data = open();
  BOOST_TEST(data.train.inputs.samples() == 5);
  BOOST_TEST(data.test->labels->samples() == 3);
}

BOOST_AUTO_TEST_CASE(labels_given_as_samples_are_refused) {
  std::swap(files.train, files.train_labels);
  check_bad({"train-labels: ", "as labels do", "data.train takes the samples"});
}

BOOST_AUTO_TEST_CASE(samples_given_as_labels_are_refused) {
  files.test_labels = files.test;
  check_bad({"test-images: ", "samples of 4 x 4 values", "data.test-labels"});
}

BOOST_AUTO_TEST_CASE(counts_that_disagree_name_both_files) {
  files.train_labels = files.test_labels;
  check_bad({"test-labels: this file has 3 labels", "train-images has 5 samples"});
}

BOOST_AUTO_TEST_CASE(held_out_samples_of_another_shape_are_refused) {
  dir.write("test-images", idx_bytes({3, 2, 8}, toy_images(3).pixels));
  check_bad({"test-images: ", "2 x 8", "train-images have 4 x 4"});
}

BOOST_AUTO_TEST_CASE(a_label_that_is_no_class_is_named_with_its_file_and_sample) {
  dir.write("test-labels", idx_bytes<uint8_t>({3}, {0, 9, 10}));
  check_bad({"test-labels: sample 2 ", "the label 10,", "0 to 9"});
  dir.write("train-labels", idx_bytes<int8_t>({5}, {0, -1, 2, 3, 4}));
  check_bad({"train-labels: sample 1 ", "the label -1,"});
  dir.write("train-labels", idx_bytes<float>({5}, {0, 1, 2, 2.5, 4}));
  check_bad({"sample 3 ", "the label 2.5,"});
  dir.write("train-labels", idx_bytes<double>({5}, {std::nan(""), 1, 2, 3, 4}));
  check_bad({"sample 0 ", "the label nan,"});
}

BOOST_AUTO_TEST_CASE(a_missing_setting_is_named) {
  files.test_labels.clear();
  check_bad({"set data.test-labels"});
  files.train_labels.clear();
  check_bad({"set data.train-labels"});
  files = {};
  check_bad({"set data.train"});
}

BOOST_AUTO_TEST_SUITE_END()
