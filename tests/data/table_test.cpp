#include "tests/data/sheet.hpp"
#include "tests/data/table_reading.hpp"

using namespace troupe;
using namespace troupe::testing;

namespace {

/// A sheet, and what it stands for.
struct random_table {
  random_table(std::mt19937& random, size_t rows) {
    const texts kinds = {"ash", "Épicéa", "oak, \"red\"", "pine; old", "yew’s"};
    const size_t width = 2 + random() % 6;
    label_column = random() % width;
    auto& header = cells.emplace_back();
    for (size_t column = 0; column < width; ++column)
      header.push_back(column == label_column ? "label" : fmt::format("größe {}", column));
    const bool text_labels = random() % 2 == 0;
    for (size_t row = 0; row < rows; ++row) {
      auto& line = cells.emplace_back();
      const size_t label = row < kinds.size() ? row : random() % kinds.size();
      labels.push_back(text_labels ? kinds[label] : std::to_string(label));
      for (size_t column = 0; column < width; ++column) {
        line.push_back(column == label_column ? labels.back() : random_number(random));
        if (column != label_column)
          features.push_back(std::stod(line.back()));
      }
    }
  }

  static std::string random_number(std::mt19937& random) {
    const double value = (static_cast<double>(random() % 2'000'001) - 1e6) / 100;
    const texts forms = {"{:.0f}", "{:.1f}", "{:.2f}", "{:+.4f}", "{:.5e}"};
    return fmt::format(fmt::runtime(forms[random() % forms.size()]), value);
  }

  sheet cells;
  size_t label_column = 0;
  numbers features;
  texts labels;
};

texts label_names(const data_set& data) {
  texts names;
  for (const auto label : values_of(data.train.labels.value()))
    names.push_back(data.class_names.empty() ? fmt::format("{}", label)
                                             : data.class_names.at(static_cast<size_t>(label)));
  return names;
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(tables, table_reading)

BOOST_AUTO_TEST_CASE(random_tables_come_back_however_they_are_saved) {
  std::mt19937 random(1);
  for (int round = 0; round < 600; ++round) {
    // The long ones reach past the rows that the layout is taken from.
    const random_table table(random, round < 4 ? 5000 : 1 + random() % 30);
    const auto bytes = saved(table.cells, random_style(random));
    BOOST_TEST_CONTEXT("round " << round << ": " << bytes.substr(0, 300)) {
      const auto data = read(bytes);
      BOOST_TEST(values_of(data.train.inputs) == table.features);
      BOOST_TEST(label_names(data) == table.labels);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_random_bad_cell_is_named_by_its_line_and_column) {
  std::mt19937 random(2);
  const texts faults = {"two", "12 kg", "inf", "1.2.3", "0x10"};
  for (int round = 0; round < 600; ++round) {
    random_table table(random, 8 + random() % 20);
    const size_t row = 1 + random() % (table.cells.size() - 1);
    const size_t column = random() % table.cells[0].size();
    table.cells[row][column] = column == table.label_column ? "" : faults[random() % faults.size()];
    const auto style = random_style(random);
    const size_t line =
        row + 1 + (style.title.empty() ? 0 : 1) + (style.empty_rows ? row / 3 + 1 : 0);
    const auto bytes = saved(table.cells, style);
    BOOST_TEST_CONTEXT("round " << round << ": " << bytes.substr(0, 300)) {
      check_bad(bytes, {fmt::format("train.csv: line {}, column {} (", line, column + 1)});
    }
  }
}

BOOST_AUTO_TEST_CASE(titles_of_every_shape_are_passed_over) {
  for (const std::string title : {"sep=,\n", "Trees,,\n,,\n", "# by \"me\"\n# on 2024-03-01\n\n",
                                  "Year,2024\n", "Trees, bushes, and more\n", "\"Two\nlines\"\n"})
    check_read(title + "a,b,label\n1,2,0\n3,4,1\n", {1, 2, 3, 4}, {0, 1});
}

BOOST_AUTO_TEST_CASE(a_title_that_shares_names_with_the_header_is_passed_over_when_held_out_too) {
  for (const auto* table : {"a,b,outcome\na,b,label\n1,2,0\n3,4,1\n", "of,a,b\na,b\n1,2\n3,4\n"})
    BOOST_TEST(values_of(read(table, table).test.value().inputs) == (numbers{1, 2, 3, 4}));
}

BOOST_AUTO_TEST_CASE(a_table_without_a_header_keeps_its_first_row) {
  settings.label_column = "-1";
  check_read("1,2,0\n3,4,1\n", {1, 2, 3, 4}, {0, 1});
  check_read("true,false,b\nfalse,false,a\n", {1, 0, 0, 0}, {1, 0});
  check_read("1,2,target\n3,4,clutter\n", {1, 2, 3, 4}, {1, 0});
  check_read("1,2,target\n3,4,clutter\n5,6,target\n", {1, 2, 3, 4, 5, 6}, {1, 0, 1});
}

BOOST_AUTO_TEST_CASE(columns_may_be_named_by_numbers_beside_the_label) {
  check_read("0,1,2,label\n5,6,7,1\n", {5, 6, 7}, {1});
  check_read("400,410,class\n5,6,b\n7,8,a\n9,1,a\n", {5, 6, 7, 8, 9, 1}, {1, 0, 0});
}

BOOST_AUTO_TEST_CASE(the_label_column_is_found_by_name_in_any_case_or_by_number) {
  for (const auto* given : {"Größe", "GRÖSSE", "gro\u0308ße", "2", "-2"}) {
    settings.label_column = given;
    check_read("a,größe,label\n1,0,2\n3,1,4\n", {1, 2, 3, 4}, {0, 1});
  }
}

BOOST_AUTO_TEST_CASE(skipped_columns_may_hold_anything) {
  settings.skip_columns = "1, Note";
  check_read(",a,note,label\n0,5,\"two\nlines\",0\n1,6,,1\n", {5, 6}, {0, 1});
}

BOOST_AUTO_TEST_CASE(numbers_may_be_as_a_spreadsheet_shows_them) {
  check_read("a,label\n\"-1,234,567.5\",0\n−2.5,1\n1'000,1\n", {-1234567.5, -2.5, 1000}, {0, 1, 1});
  check_read("a;label\n1.234,5;620\u00a0611\n−1 000,25;99\n", {1234.5, -1000.25}, {620611, 99});
  check_read("a,b,label\n\"22,209\",0.5,0\n950,2,1\n", {22209, 0.5, 950, 2}, {0, 1});
  check_read("a,label\n0.5,0\n(2.5),1\n3-,1\n", {0.5, -2.5, -3}, {0, 1, 1});
  check_read("a;label\n1.234;0,5\n-1.234.567;2\n", {1234, -1234567}, {0.5, 2});
  check_read("a;label\n1,234;0\n1,234,567;1\n", {1234, 1234567}, {0, 1});
}

BOOST_AUTO_TEST_CASE(true_and_false_are_one_and_zero) {
  check_read("a,b,label\nTRUE,2,0\nfalse,4,1\n", {1, 2, 0, 4}, {0, 1});
}

BOOST_AUTO_TEST_CASE(held_out_columns_are_matched_by_name) {
  const auto data = read("a,b,label\n1,2,x\n3,4,z\n", "Label;B;A\nz;6,5;5\n");
  BOOST_TEST(values_of(data.test->inputs) == (numbers{5, 6.5}));
  BOOST_TEST(values_of(*data.test->labels) == numbers{1});
}

BOOST_AUTO_TEST_CASE(prediction_takes_the_trained_columns_and_passes_over_the_rest) {
  const auto take = [&](std::string_view table) {
    return values_of(open_for_prediction(dir.write("new.csv", table), {{{"a"}, {"b"}}}).inputs);
  };
  BOOST_TEST(take("id,B,label,a\nx7,2,,1\n") == (numbers{1, 2}));
  BOOST_TEST(take("1,2\n3,4\n") == (numbers{1, 2, 3, 4}));
  check_refused([&] { take("a,c\n1,2\n"); }, {"new.csv: ", "\"b\"", "missing"});
}

BOOST_AUTO_TEST_SUITE_END()
