#include "tests/data/table_reading.hpp"

using namespace troupe;
using namespace troupe::testing;

BOOST_FIXTURE_TEST_SUITE(bad_tables, table_reading)

BOOST_AUTO_TEST_CASE(a_bad_cell_is_shown_with_its_place_and_its_columns_name) {
  check_bad("a,b,label\n1,2,\n", {"train.csv: line 2, column 3 (\"label\"): ", "empty"});
  check_bad("label,a,b\n0,1,2\n1,3\n0,1,\n", {"line 3, column 3 (\"b\"): ", "2 of 3 cells"});
  check_bad("a,b,label\n1,2,0\n\n1,two,0\n", {"line 4, column 2 (\"b\"): \"two\" is not a number"});
  check_bad("a,b,label\n1,2,0\n1,2\n", {"line 3, column 3 (\"label\"): ", "missing"});
  check_bad("a,b,label\n1,2,0\n1,2,0\n1,2,5,0\n1,2,0\n1,2,0\n", {"line 4, column 4: ", "4 cells"});
  check_bad("a,label\n1,0\n1e999,1\n", {"line 3, column 1"});
  check_bad("a,label\n1,0\n\x1b[2J,1\n", {"\"\\x1b[2J\""});
}

BOOST_AUTO_TEST_CASE(lines_inside_quotes_are_counted) {
  check_bad("a,label\r\n1,\"x\r\ny\"\r\nz,x\r\n", {"line 4, column 1"});
}

BOOST_AUTO_TEST_CASE(rows_that_are_not_data_are_never_dropped_below_the_header) {
  check_bad("a,b,label\ncm,kg,-\n1,2,0\n3,4,1\n", {"line 2, column 1", "\"cm\""});
  check_bad("a,b,label\n1,2,0\n3,4,1\nTotal,6,1\n", {"line 4, column 1", "adds the others"});
  check_bad("a,b,label\n1,2,0\na,b,label\n3,4,1\n", {"line 3, column 1"});
  settings.label_column = "3";
  check_read("1,,0\n1,2,0\n3,4,1\n", {1, 3, 1, 1, 2, 0, 3, 4, 0}, {0, 0, 1});
  BOOST_TEST(read("NA,?,oak\n1,2,oak\n3,4,ash\n").train.inputs.samples() == 3);
  check_bad("0,1,2\n5,6,0\n7,8,1\n", {"line 1, column 1", "names or data"});
  check_bad("400,410,tree\n1,2,oak\n1,2,ash\n1,2,oak\n1,2,ash\n", {"line 1, column 3", "header"});
}

BOOST_AUTO_TEST_CASE(a_mark_that_may_stand_between_thousands_is_not_guessed_at) {
  check_bad("a;label\n1.234;0\n2.500;1\n", {"line 2, column 1", "\"1.234\" is ambiguous"});
  check_bad("a,label\n\"1,234\",0\n950,1\n", {"line 2, column 1", "\"1,234\" is ambiguous"});
  check_bad("a;label\n950;0\n1,234;1\n", {"line 3, column 1", "ambiguous"});
  check_bad("a;label\n1,5;0\n1.234;1\n", {"line 3, column 1", "line 2, column 1 has \"1,5\""});
  check_bad("a;label\n1.234,5;0\n1.234;1\n", {"line 3, column 1", "ambiguous"});
  check_bad("a;label\n1.234;0\n1,5;1\n", {"line 3, column 1", "ambiguous"});
  check_bad("a;label\n12.34,5;0\n", {"line 2, column 1", "between thousands"});
  check_read("a;label\n1.234;0\n2.5;1\n", {1.234, 2.5}, {0, 1});
}

BOOST_AUTO_TEST_CASE(a_row_of_sums_is_not_trained_on) {
  settings.skip_columns = "id";
  check_bad("id,a,label\nx,1,0.5\ny,2,1.5\nTotal,3,2\n", {"line 4, column 1", "adds the others"});
  check_read("id,a,label\nTotal,1,0.5\nShell,2,1.5\n", {1, 2}, {0.5, 1.5});
}

BOOST_AUTO_TEST_CASE(a_bad_quote_is_named) {
  check_bad("a,label\n1,x\n2,5\" nail\n", {"line 3, column 2", "quote"});
  check_bad("a,label\n1,x\n2,\"y\n3,x\n", {"line 3, column 2", "never closed"});
}

BOOST_AUTO_TEST_CASE(columns_that_cannot_be_told_apart_are_named) {
  check_bad("a,label,target\n1,0,1\n", {"line 1, column 3", "data.label-column"});
  check_bad("a,a,label\n1,2,0\n", {"line 1, column 2", "\"a\" too"});
  check_bad("a,,label\n0,5,1\n", {"line 1, column 2", "data.skip-columns = 2"});
  settings.label_column = "speces";
  check_bad("a,species\n1,x\n", {"\"speces\"", "did you mean \"species\"?"});
  settings.label_column = "3";
  check_bad("a,species\n1,x\n", {"from 1 to 2"});
}

BOOST_AUTO_TEST_CASE(a_held_out_table_must_fit_the_training_one) {
  const auto* train = "a,b,label\n1,2,oak\n3,4,ash\n";
  check_bad(train, {"test.csv: ", "\"b\"", "missing"}, "a,label\n1,oak\n");
  check_bad(train, {"test.csv: line 1, column 3", "\"c\""}, "a,b,c,label\n1,2,3,oak\n");
  check_bad(train, {"test.csv: line 2, column 3", "no label \"elm\""}, "a,b,label\n1,2,elm\n");
}

BOOST_AUTO_TEST_CASE(a_table_with_nothing_to_learn_from_is_refused) {
  check_bad("", {"empty"});
  check_bad("\r\n,,\r\n", {"no rows"});
  check_bad("a,b,label\n", {"no rows under its header"});
  check_bad("label\n1\n0\n", {"no column to learn from"});
}

BOOST_AUTO_TEST_CASE(sizes_past_the_limits_are_refused) {
  check_bad("a,label\n1,\"" + std::string(17 << 20, 'x'), {"line 2, column 2", "16 MiB"});
  check_bad("a,label\n1,0" + std::string(1'000'001, ',') + "1\n", {"line 2", "1000000 columns"});
  check_bad("a,label\n1," + std::string(1001, 'x'), {"line 2, column 2", "1000 bytes"});
  check_bad(std::string(1001, 'a') + ",label\n1,0\n", {"line 1, column 1", "1000 bytes"});
}

BOOST_AUTO_TEST_SUITE_END()
