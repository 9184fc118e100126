#include "base/text.hpp"

#include <boost/test/unit_test.hpp>

using namespace troupe;

BOOST_AUTO_TEST_SUITE(wording)

BOOST_AUTO_TEST_CASE(text_cannot_steer_a_terminal) {
  BOOST_TEST(printable("na\u00efve \u65e5 \U0001f600") == "na\u00efve \u65e5 \U0001f600");
  BOOST_TEST(printable("a\n\x1b[2J\x7f") == R"(a\n\x1b[2J\x7f)");
  BOOST_TEST(printable("\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe6\x97") ==
             R"(\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe6\x97)");
  BOOST_TEST(printable("\u2028") == R"(\xe2\x80\xa8)");
}

BOOST_AUTO_TEST_CASE(only_a_near_word_is_suggested) {
  const std::vector<std::string> words{"status", "scale", "batch", "mlp"};
  BOOST_TEST(did_you_mean("sclae", words) == R"(; did you mean "scale"?)");
  BOOST_TEST(did_you_mean("batch-size", words) == R"(; did you mean "batch"?)");
  BOOST_TEST(did_you_mean("MLP", words) == R"(; did you mean "mlp"?)");
  BOOST_TEST(did_you_mean("resnet", words).empty());
  BOOST_TEST(did_you_mean("", words).empty());
}

BOOST_AUTO_TEST_CASE(times_are_formatted_in_two_units_at_most) {
  for (const auto& [ms, text] :
       std::vector<std::pair<int64_t, std::string>>{{250, "250 ms"},
                                                    {1500, "1.5 s"},
                                                    {10'000, "10 s"},
                                                    {59'990, "1 min"},
                                                    {200'000, "3 min 20 s"},
                                                    {3'599'900, "1 h"},
                                                    {7'500'000, "2 h 5 min"}})
    BOOST_TEST(format_duration(std::chrono::milliseconds(ms)) == text);
}

BOOST_AUTO_TEST_SUITE_END()
