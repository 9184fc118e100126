#include "tests/data/table_reading.hpp"

using namespace troupe;
using namespace troupe::testing;

namespace {

/// A table that has `labels` again and again.
std::string labelled(const texts& labels, int times = 1) {
  std::string table = "a,label\n";
  for (int round = 0; round < times; ++round)
    for (const auto& label : labels)
      table += "1," + label + "\n";
  return table;
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(labels_of_tables, table_reading)

BOOST_AUTO_TEST_CASE(texts_are_numbered_in_alphabetical_order) {
  const auto data = read(labelled({"oak", "Elm", " ash ", "oak"}));
  BOOST_TEST(data.class_names == (texts{"ash", "Elm", "oak"}));
  BOOST_TEST(values_of(*data.train.labels) == (numbers{2, 1, 0, 2}));
}

BOOST_AUTO_TEST_CASE(labels_in_an_unknown_encoding_stay_apart) {
  BOOST_TEST(read(labelled({"\x82\xa2", "\x8c\xa2", "\x8d\xa2", "\x8f\xa2"})).classes == 4);
}

BOOST_AUTO_TEST_CASE(small_whole_numbers_and_few_codes_are_classes_and_the_rest_is_regression) {
  BOOST_TEST(read(labelled({"0", "2.0", "1"})).classes == 3);
  BOOST_TEST(read(labelled({"1", "-1"}, 5)).class_names == (texts{"-1", "1"}));
  BOOST_TEST(read(labelled({"0.5", "1"}, 5)).classes == 0);
  BOOST_TEST(read(labelled({"250000", "31000", "99"})).classes == 0);
}

BOOST_AUTO_TEST_CASE(the_job_can_say_what_the_labels_are) {
  settings.label_type = label_kind::numbers;
  BOOST_TEST(read(labelled({"0", "1"}, 5)).classes == 0);
  check_bad(labelled({"1", "x"}), {"line 3, column 2", "not a number"});
  settings.label_type = label_kind::classes;
  BOOST_TEST(read(labelled({"250000", "0.5"})).class_names == (texts{"0.5", "250000"}));
  BOOST_TEST(read(labelled({"NA", "7", "a", "A"})).class_names == (texts{"7", "A", "a", "NA"}));
}

BOOST_AUTO_TEST_CASE(a_label_that_looks_like_a_slip_does_not_become_a_class) {
  check_bad(labelled({"oak", "N/A"}), {"line 3, column 2", "missing label"});
  check_bad(labelled({"oak", "ash", "Oak"}), {"line 4, column 2", "\"oak\" on line 2"});
  check_bad(labelled({"oak", "ash", "oak."}), {"line 4, column 2", "\"oak\" on line 2"});
  check_bad(labelled({"12%", "7%"}, 20), {"line 2, column 2", "no unit"});
  check_bad(labelled({"1 m", "2 m", "3 m", "4 m", "5 m", "6 m", "7 m", "8 m", "9 m", "9 m"}),
            {"line 2, column 2", "10 rows would have 9 classes"});
  BOOST_TEST(read(labelled({"A+", "A-", "A", "10-19", "20+"})).classes == 5);
  check_bad(labelled({"1", "0", "l"}), {"line 4, column 2", "unlike most labels"});
  check_bad(labelled({"oak", "3", "ash"}), {"line 3, column 2", "unlike most labels"});
}

BOOST_AUTO_TEST_CASE(labels_may_have_a_file_of_their_own) {
  const auto samples = npy_start("<f4", {3, 1}) + bytes_of<float>({5, 6, 7});
  for (const auto* labels :
       {"1\n0\n1\n", "kind\r\n1\r\n0\r\n1", "b\na\nb\n", "id,label\n7,b\n8,a\n9,b"}) {
    settings.train_labels = dir.write("labels.txt", labels);
    check_read(samples, {5, 6, 7}, {1, 0, 1});
    check_read("a\n5\n6\n7\n", {5, 6, 7}, {1, 0, 1});
  }
  settings.train_labels = dir.write("labels.txt", "1\n\n1\n");
  check_bad(samples, {"labels.txt: this file has 2 labels", "3 samples"});
}

BOOST_AUTO_TEST_CASE(codes_that_are_declared_classes_keep_their_spelling) {
  settings.label_type = label_kind::classes;
  const auto data = read("a,label\n1,1.1\n2,1.10\n3,02139\n", "a,label\n4,1.10\n5,1.1\n");
  BOOST_TEST(data.class_names == (texts{"02139", "1.1", "1.10"}));
  BOOST_TEST(values_of(data.test.value().labels.value()) == (numbers{2, 1}));
}

BOOST_AUTO_TEST_SUITE_END()
