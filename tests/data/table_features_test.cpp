#include "tests/data/table_reading.hpp"

using namespace troupe;
using namespace troupe::testing;

namespace {

/// In `row`, {0} counts from 1, {1} is 0 or 1, {2} is 0 to 2, and {3} is distinct but far apart.
std::string rows_like(std::string header, const char* row, int count = 30) {
  for (int at = 1; at <= count; ++at)
    header += "\n" + fmt::format(fmt::runtime(row), at, at % 2, at % 3, at * 37 % 100'003);
  return header;
}

struct feature_reading : table_reading {
  texts features_of(const std::string& table) const { return read(table).feature_names; }

  void check_said(const data_set& data, const texts& lines) const {
    const auto summary = describe_data(data) + "\n";
    for (const auto& line : lines)
      BOOST_TEST(summary.find("\n" + line + "\n") != summary.npos,
                 line << " is not in " << summary);
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(features_of_tables, feature_reading)

BOOST_AUTO_TEST_CASE(each_category_is_a_feature_and_an_empty_number_is_the_mean_with_a_mark) {
  const auto data = read("plan,age,paid,label\nplus,10,1,0\nBasic,,2,1\n,30,3,0\nbasic.,N/A,6,1\n",
                         "paid,age,plan,label\n,-,PLUS,0\n5,40,gold,1\n");
  BOOST_TEST(data.feature_names ==
             (texts{"plan is empty", "plan=basic", "plan=plus", "age", "age is empty", "paid"}));
  BOOST_TEST(values_of(data.train.inputs) ==
             (numbers{0, 0, 1, 10, 0, 1, 0, 1, 0, 20, 1, 2, 1, 0, 0, 30, 0, 3, 0, 1, 0, 20, 1, 6}));
  BOOST_TEST(values_of(data.test.value().inputs) ==
             (numbers{0, 0, 1, 20, 1, 3, 0, 0, 0, 40, 0, 5}));
  check_said(data, {"label: \"label\"", "numbers: \"paid\"", "categories: \"plan\" (3)",
                    "numbers, with the mean in empty cells: \"age\" (20 in 2)",
                    "held-out empty cells, taken as the training table's mean: 1 in \"paid\"",
                    "held-out cells in none of the training table's categories: 1 in \"plan\""});
}

BOOST_AUTO_TEST_CASE(an_empty_cell_far_down_is_found_too) {
  const auto data = read(rows_like("a,label", "{2},{1}", 39'999) + "\n,1");
  BOOST_TEST(data.feature_names == (texts{"a", "a is empty"}));
  const auto values = values_of(data.train.inputs);
  BOOST_TEST(numbers(values.end() - 4, values.end()) == (numbers{0, 0, 1, 1}));
}

BOOST_AUTO_TEST_CASE(a_table_of_text_alone_keeps_its_first_row_if_that_is_no_header) {
  settings.label_column = "1";
  const std::string rows = "p;x;1,5 cm or so\ne;b;y\np;x;y\ne;b;s\np;b;s\n";
  BOOST_TEST(read(rows).train.inputs.samples() == 5);
  BOOST_TEST(read("kind;cap;top\n" + rows).train.inputs.samples() == 5);
  BOOST_TEST(read("0,1,\n1,2,a\n0,3,\n1,4,\n").feature_names.back() == "column 3=a");
}

BOOST_AUTO_TEST_CASE(codes_beside_numbers_are_categories_but_slips_and_units_are_refused) {
  const auto codes = rows_like("children,label", "{2},{1}");
  BOOST_TEST(features_of(codes + "\n3+,0\n3+,1\n2.0,1") ==
             (texts{"children=0", "children=1", "children=2", "children=3+"}));
  check_bad(codes + "\nl,0", {"line 32, column 1", "\"l\" is not a number"});
  check_bad(rows_like("a,label", "{3},{1}") + "\nlost,0\nlost,1", {"line 32, column 1"});
  for (const auto* row : {"${3},{1}", "{3}%,{1}", "{3} kg,{1}"})
    check_bad(rows_like("a,label", row, 2000), {"line 2, column 1", "with no unit"});
  settings.keep_columns = "children";
  BOOST_TEST(features_of(codes + "\nl,0").size() == 4U);
}

BOOST_AUTO_TEST_CASE(free_text_and_empty_columns_are_left_out) {
  for (const int rows : {30, 3000})
    check_said(read(rows_like("name,note,a,label", "Guest {3},,{2},{1}", rows)),
               {"numbers: \"a\"", "left out: \"name\" (free text), \"note\" (empty)"});
  BOOST_TEST(features_of(rows_like("day,a,label", "{0}.11.2024,{2},{1}")) == texts{"a"});
  check_bad(rows_like("name,label", "Guest {3},{1}"), {"no column to learn from", "\"name\""});
}

BOOST_AUTO_TEST_CASE(too_many_categories_are_refused_at_once) {
  const auto towns = rows_like("town,label", "town {0},0\ntown {0},1", 1000);
  BOOST_TEST(features_of(towns).size() == 1000U);
  check_bad(towns + "\none more,0\n\"never read", {"column 1", "more than 1000 categories"});
}

BOOST_AUTO_TEST_CASE(a_column_that_names_the_rows_is_no_feature) {
  for (const std::string name : {"id", "PassengerId", "PASSENGERID", "row_id", "index", "No.", "#",
                                 "Unnamed: 0", "", "编号"})
    BOOST_TEST(features_of(rows_like(name + ",a,label", "{0},{2},{1}")) == texts{"a"}, name);
  check_said(read(rows_like("a,order id,label", "{2},{3},{1}")),
             {"left out: \"order id\" (an id)"});
  settings.label_column = "-1";
  BOOST_TEST(features_of(rows_like("", "{0},{2},{1}")) == texts{"column 2"});
}

BOOST_AUTO_TEST_CASE(a_column_that_only_resembles_an_id_is_a_feature) {
  BOOST_TEST(features_of(rows_like("day,paid,shop_id,id,label", "{0},{3},{2},{0}.5,{1}")) ==
             (texts{"day", "paid", "shop_id", "id"}));
  settings.keep_columns = "ID";
  BOOST_TEST(features_of(rows_like("id,a,label", "{0},{2},{1}")) == (texts{"id", "a"}));
  settings.keep_columns = "di";
  check_bad("id,a,label\n1,2,0\n", {"\"di\" that data.keep-columns names is missing"});
}

BOOST_AUTO_TEST_CASE(a_column_called_class_is_the_label_only_if_it_has_no_rival) {
  const auto titanic = rows_like("survived,class,age,fare", "{1},{2},{3},{3}.5");
  check_bad(titanic, {"ambiguous", "\"class\" or \"survived\"", "data.label-column"});
  check_bad(rows_like("id,class,age,paid", "{0},{2},{3},{1}"), {"\"class\" or \"paid\""});
  check_bad(rows_like("price,class,age", "{3},{2},{3}"), {"\"class\" or \"price\""});
  for (const auto* header : {"id,class,a,b", "id,a,b,class"})
    check_said(read(rows_like(header, "{0},{2},{2},{2}")), {"label: \"class\""});
  settings.label_column = "1";
  check_said(read(titanic), {"label: \"survived\""});
}

BOOST_AUTO_TEST_SUITE_END()
