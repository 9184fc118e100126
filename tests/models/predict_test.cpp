#include "tests/models/model_runs.hpp"

#include <boost/test/data/test_case.hpp>
#include <fmt/format.h>

namespace troupe::testing {
namespace {

/// A .npy file of float32.
std::string npy_of(const std::string& shape, const std::vector<float>& values) {
  auto header = "{'descr': '<f4', 'fortran_order': False, 'shape': (" + shape + "), }";
  header.resize(117, ' ');
  return std::string("\x93NUMPY\x01\x00\x76\x00", 10) + header + "\n" +
         std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

struct table_runs : model_runs {
  /// The rows' labels follow from their width, which goes from 0 to 29.
  void train_on_table(const std::function<std::string(int)>& label) const {
    std::string table = "width,Kind,height\n";
    for (int row = 0; row < 120; ++row)
      table +=
          std::to_string(row % 30) + "," + label(row % 30) + "," + std::to_string(row % 7) + "\n";
    folder.write("table.csv", table);
    folder.write("table.ini", "[job]\nmodel = mlp\nsteps = 300\nbatch = 30\n[model]\nhidden = 16\n"
                              "[optimizer]\nlr = 0.03\nschedule = cosine\n"
                              "[data]\ntrain = table.csv\ntest = table.csv\nlabel-column = kind\n");
    train("table.ini", "out");
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(predict, table_runs)

BOOST_AUTO_TEST_CASE(idx_npy_and_csv_of_the_same_samples_give_the_same_predictions) {
  train("job.ini", "out", {"model.dropout=0.5"});
  const auto from_idx = run({"predict", "out", "test-images", "--labels=test-labels"});
  BOOST_TEST(lines_of(from_idx.out).size() == 65U);
  BOOST_TEST(std::abs(number_after(from_idx.err, "loss ") - score_of("out", "loss")) < 1e-4);
  BOOST_TEST(std::abs(number_after(from_idx.err, "accuracy ") - score_of("out", "accuracy")) <
             1e-4);

  const toy_images images(64, 2);
  std::vector<float> scaled;
  std::string table;
  for (size_t at = 0; at < images.pixels.size(); ++at) {
    scaled.push_back(static_cast<float>(images.pixels[at]) / 255);
    table += std::to_string(images.pixels[at]) + ",";
    if (at % 16 == 15)
      table += std::to_string(images.labels[at / 16]) + "\n";
  }
  folder.write("scaled.npy", npy_of("64, 1, 4, 4", scaled));
  folder.write("bytes.csv", table);
  BOOST_TEST(run({"predict", "out", "scaled.npy"}).out == from_idx.out);
  const auto from_csv = run({"predict", "out", "bytes.csv", "--label-column=-1"});
  BOOST_TEST(from_csv.out == from_idx.out);
  BOOST_TEST(holds(from_csv.err, from_idx.err));
  BOOST_TEST(holds(from_csv.err, "dividing its values by 255"));

  scaled[0] = -1;
  folder.write("centred.npy", npy_of("64, 16", scaled));
  check_refused({"predict", "out", "centred.npy"}, "the model has learnt from bytes");
  check_refused({"predict", "out", "bytes.csv"}, "shape [17], but the model's have [4, 4]");
  check_refused({"predict", "out", "test-images", "--labels=train-labels"}, "has 256 labels");
  check_refused({"generate", "out"}, "text or tokens");
}

BOOST_AUTO_TEST_CASE(a_table_is_matched_by_its_column_names_and_gets_its_text_labels_back) {
  train_on_table([](int width) {
    return width < 10 ? "small" : width < 20 ? "\"so, \"\"so\"\"\"" : "groß";
  });
  std::filesystem::rename(folder / "table.csv", folder / "moved.csv");
  folder.write("new.csv",
               "\xef\xbb\xbfname;HEIGHT;width;kind\r\na;1;2,5;\r\nb;2;15;\r\nc;3;27;\r\n");
  BOOST_TEST(must_run({"predict", "out", "new.csv", "--out=said.csv", "--probabilities"}).empty());
  const auto rows = lines_of(read_file(folder / "said.csv"));
  BOOST_TEST_REQUIRE(rows.size() == 4U);
  BOOST_TEST(rows[0] == "class,probability,probability of groß,probability of small,"
                        "\"probability of so, \"\"so\"\"\"");
  BOOST_TEST(number_after(rows[1], "small,") > 0.9);
  BOOST_TEST(number_after(rows[2], "\"so, \"\"so\"\"\",") > 0.9);
  BOOST_TEST(number_after(rows[3], "groß,") > 0.9);

  // These lack a class, so numbering them afresh would go wrong.
  folder.write("known.csv", "kind,width,height\nsmall,1,1\nsmall,2,1\nsmall,3,1\nsmall,28,1\n");
  BOOST_TEST(holds(run({"predict", "out", "known.csv", "--labels=known.csv", "--batch=3"}).err,
                   "accuracy 0.7500"));

  folder.write("bad.csv", "width,height\n1,2\n3,x\n");
  check_refused({"predict", "out", "bad.csv", "--out=said.csv"}, "line 3, column 2");
  BOOST_TEST(lines_of(read_file(folder / "said.csv")) == rows);
  folder.write("narrow.csv", "width,depth\n1,2\n");
  check_refused({"predict", "out", "narrow.csv"}, "\"height\" that the model is trained on");
  check_refused({"predict", "out", "new.csv", "--out=new.csv"}, "names the data itself");
  check_refused({"predict", "out", "new.csv", "--out=/dev/full"}, "No space left", 1);
}

BOOST_AUTO_TEST_CASE(a_regression_predicts_in_the_units_of_its_labels) {
  train_on_table([](int width) { return std::to_string(5000.5 + 100 * width); });
  folder.write("new.csv", "width,height,price\n10,3,6000.5\n");
  const auto result = run({"predict", "out", "new.csv", "--label-column=price"});
  const auto error = std::abs(number_after(result.out, "value\n") - 6000.5);
  BOOST_TEST(error < 30);
  BOOST_TEST(std::abs(number_after(result.err, "squared error ") - error) < 0.01);
  check_refused({"predict", "out", "new.csv", "--probabilities"}, "needs a classifier");
  const auto held_out = number_after(run({"predict", "out", "table.csv", "--labels=table.csv"}).err,
                                     "squared error ");
  BOOST_TEST(score_of("out", "loss") == held_out, boost::test_tools::tolerance(0.01));
}

BOOST_AUTO_TEST_CASE(categories_and_empty_cells_are_taken_as_in_training_and_ids_come_through) {
  std::string table = "GuestId,Returned,Name,Plan,Age\n";
  for (int row = 0; row < 60; ++row)
    table += fmt::format("{0},{1},\"Guest, No. {0}\",{2},{3}\n", row + 1, row % 2,
                         row % 2 == 0 ? "basic" : "plus",
                         row % 5 == 0 ? "" : std::to_string(20 + row % 3));
  folder.write("guests.csv", table);
  folder.write("guests.ini", "[job]\nmodel = mlp\nsteps = 60\nbatch = 30\n[optimizer]\nlr = 0.03\n"
                             "[data]\ntrain = guests.csv\nlabel-column = returned\n");
  const auto said = must_run(words_for("guests.ini", "out", {"model.hidden=8"}));
  for (const auto* line : {"data: label: \"Returned\"\n", "data: categories: \"Plan\" (2)\n"})
    BOOST_TEST(holds(said, line));

  std::filesystem::remove(folder / "guests.csv");
  folder.write("new.csv", "age;plan;guestid\n;PLUS;007\n21;basic;\"a,\"\"b\"\n22;gold;=1+1\n");
  const auto result = run({"predict", "out", "new.csv", "--id-column=GuestId", "--batch=2"});
  const auto rows = lines_of(result.out);
  BOOST_TEST_REQUIRE(rows.size() == 4U);
  BOOST_TEST(rows[0] == "guestid,class,probability");
  BOOST_TEST(number_after(rows[1], "007,1,") > 0.9);
  BOOST_TEST(number_after(rows[2], "\"a,\"\"b\",0,") > 0.9);
  BOOST_TEST(rows[3].starts_with("'=1+1,"));
  BOOST_TEST(holds(result.err, "none of the training table's categories: 1 in \"Plan\""));
  check_refused({"predict", "out", "new.csv", "--id-column=guest"}, "that --id-column names");
}

// Each folder has a run that was stopped at step 4 of 8, and what it predicted then and at its end.
// Version 1 has learnt from a column `id`, and has taken `class` for the label beside `survived`.
BOOST_DATA_TEST_CASE(a_stored_run_on_a_table_predicts_and_resumes_with_its_own_columns,
                     boost::unit_test::data::make({"table-1", "table-2"}), version) {
  std::filesystem::copy(std::filesystem::path(TROUPE_SOURCE_DIR) / "tests/formats" / version,
                        folder / "stored", std::filesystem::copy_options::recursive);
  const auto check_predicts = [&](const std::string& file) {
    const auto rows = lines_of(must_run({"predict", "stored/out", "stored/table.csv"}));
    const auto expected = lines_of(read_file(folder / "stored" / file));
    BOOST_TEST_REQUIRE(rows.size() == expected.size());
    for (size_t row = 1; row < rows.size(); ++row) {
      const auto label = expected[row].substr(0, expected[row].find(',') + 1);
      BOOST_TEST(std::abs(number_after(rows[row], label) - number_after(expected[row], label)) <
                 1e-4);
    }
  };
  check_predicts("step-4.csv");
  must_run({"run", "stored/job.ini", "--out=stored/out", "--resume", "--set=job.steps=6"});
  must_run({"run", "stored/job.ini", "--out=stored/out", "--resume"});
  check_predicts("step-8.csv");
}

BOOST_AUTO_TEST_CASE(the_model_is_found_in_a_checkpoint_or_built_from_its_job) {
  train("job.ini", "out");
  const auto expected = must_run({"predict", "out", "test-images"});
  std::filesystem::rename(folder / "out/model.safetensors", folder / "alone.safetensors");
  BOOST_TEST(must_run({"predict", "out", "test-images"}) == expected);
  check_refused({"predict", "alone.safetensors", "test-images"}, "--job");
  BOOST_TEST(must_run({"predict", "alone.safetensors", "test-images", "--job=job.ini"}) ==
             expected);
  check_refused(
      {"predict", "alone.safetensors", "test-images", "--job=job.ini", "--set=model.hidden=9"},
      "fc1.weight is [8, 16] there but [9, 16]");

  folder.write("troupe-model.json", "{\"version\": 3}");
  check_refused({"predict", "alone.safetensors", "test-images"}, "from a later troupe");
  folder.write("troupe-model.json", "{\"version\": 1");
  check_refused({"predict", "alone.safetensors", "test-images"}, "is damaged");
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
