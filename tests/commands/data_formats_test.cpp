#include "tests/commands/toy_job.hpp"
#include "tests/data/sheet.hpp"

#include <cstring>

using namespace troupe::testing;

namespace {

struct data_job : toy_job {
  data_job() {
    folder.write("data.ini", "[job]\nmodel = mlp\nworkers = 1\nthreads = 1\nbatch = 20\n"
                             "steps = 60\n[optimizer]\nlr = 0.03\n[model]\nhidden = 8\n"
                             "[data]\ntrain = samples\ntest = samples\n");
  }

  arguments run_with(const arguments& settings) const {
    std::filesystem::remove_all(folder / "out");
    arguments words = {"run", "data.ini", "--out", "out"};
    for (const auto& setting : settings)
      words.insert(words.end(), {"--set", setting});
    return words;
  }

  /// The bytes of the trained tensors.
  std::string weights_from(const std::string& samples, const arguments& settings = {}) const {
    folder.write("samples", samples);
    must_run(run_with(settings));
    const auto file = read_file(folder / "out/model.safetensors");
    uint64_t header_bytes = 0;
    std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
    return file.substr(sizeof header_bytes + header_bytes);
  }

  json score() const { return event_follower(folder / "out").next("evaluated"); }

  /// Two columns on very different scales, and a label that follows from them.
  static sheet trees(const std::function<std::string(int kind)>& label_of) {
    sheet cells = {{"girth", "label", "price"}};
    std::mt19937 random(4);
    for (int row = 0; row < 120; ++row) {
      const int kind = row % 3;
      const auto near = [&](bool high) {
        return (high ? 3 : 1) + static_cast<double>(random() % 100) / 100;
      };
      cells.push_back({fmt::format("{:.4f}", near(kind == 1) / 100), label_of(kind),
                       fmt::format("{:.1f}", near(kind == 2) * 50'000)});
    }
    return cells;
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(data_formats, data_job)

BOOST_AUTO_TEST_CASE(every_way_to_save_a_table_gives_the_model_of_the_clean_file) {
  const auto cells = trees([](int kind) { return std::to_string(kind); });
  const auto clean = weights_from(saved(cells));
  BOOST_TEST(score()["accuracy"] == 1);
  const std::map<std::string, csv_style> styles = {
      {"Excel's UTF-8", {.line_end = "\r\n", .mark = true}},
      {"decimal commas", {.separator = ";", .decimal_comma = true}},
      {"Excel's Unicode", {.separator = "\t", .encoding = "UTF-16LE", .mark = true}},
      {"quotes and capitals, gzipped", {.quote_all = true, .capital_header = true, .packed = true}},
      {"a title and empty rows", {.empty_rows = true, .title = "Trees, 2024"}}};
  for (const auto& [name, style] : styles)
    BOOST_TEST((weights_from(saved(cells, style)) == clean), name);
  const auto named = trees([](int kind) { return std::array{"ash", "beech", "cedar"}.at(kind); });
  BOOST_CHECK(weights_from(saved(named), {"data.label-column=LABEL"}) == clean);

  auto changed = cells;
  changed.back().back() = "1";
  BOOST_CHECK(weights_from(saved(changed)) != clean);
}

BOOST_AUTO_TEST_CASE(labels_that_are_quantities_are_regressed_on) {
  weights_from(saved(trees([](int kind) { return fmt::format("{}", 1e5 + kind * 2500.5); })));
  BOOST_TEST(!score().contains("accuracy"));
  // Always answering with the mean would be off by 2040.
  BOOST_TEST(score()["loss"] < 640);
}

BOOST_AUTO_TEST_CASE(npy_in_fortran_order_and_big_endian_float64_gives_the_same_model) {
  const toy_images images(100);
  folder.write("labels", npy_start("<i8", {100}) +
                             bytes_of<int64_t>({images.labels.begin(), images.labels.end()}));
  std::vector<double> by_column;
  for (size_t column = 0; column < toy_images::features; ++column)
    for (size_t at = column; at < images.pixels.size(); at += toy_images::features)
      by_column.push_back(images.pixels[at]);
  const arguments labels = {"data.train-labels=labels", "data.test-labels=labels"};
  const auto plain = weights_from(npy_start("<f4", {100, 16}) +
                                      bytes_of<float>({images.pixels.begin(), images.pixels.end()}),
                                  labels);
  BOOST_TEST(score()["accuracy"] > 0.8);
  BOOST_CHECK(weights_from(npy_start(">f8", {100, 16}, /*fortran=*/true) +
                               bytes_of(by_column, /*big_endian=*/true),
                           labels) == plain);
}

BOOST_AUTO_TEST_CASE(a_bad_cell_stops_the_run_with_its_line_and_column) {
  folder.write("samples", "girth;label\r\n1,5;ash\r\n2 m;oak\r\n");
  check_refused(run_with({}), "samples: line 3, column 1 (\"girth\"): \"2 m\" is not a number");
}

// Sanitizers reserve more memory than any such limit allows.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
BOOST_AUTO_TEST_CASE(a_file_of_32_gib_trains_in_processes_of_1_gib) {
  constexpr int64_t rows = 1 << 20;
  constexpr int64_t row_bytes = 1 << 15;
  const auto start = npy_start("|u1", {rows, row_bytes});
  std::filesystem::resize_file(folder.write("samples", start), start.size() + rows * row_bytes);
  folder.write("labels", npy_start("|u1", {rows}) + std::string(rows, '\1'));
  wrapper = {"/bin/sh", "-c", "ulimit -d 1048576 && exec \"$@\"", "sh"};
  arguments settings = {"data.train-labels=labels", "data.test=", "job.steps=5"};
  must_run(run_with(settings));
  BOOST_TEST(ending_of()["step"] == 5);

  // The limit holds: weights of 2 GiB do not fit.
  settings.emplace_back("model.hidden=16384");
  BOOST_TEST(holds(run(run_with(settings)).err, "allocate"));
}
#endif

BOOST_AUTO_TEST_SUITE_END()
