#include "base/text.hpp"
#include "tests/config/settings_fixture.hpp"

#include <rapidcheck.h>

using namespace troupe;
using testing::refused;

namespace {

std::string summary(const setting_list& settings) {
  std::string text;
  for (const auto& given : settings)
    text += given.key + "=" + given.value + "|";
  return text;
}

std::string as_utf16(std::string_view ascii, bool big_endian) {
  std::string bytes;
  for (const char c : ascii)
    bytes += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return bytes;
}

template <class Property>
bool holds_with_a_fixed_seed(const Property& property) {
  rc::detail::TestParams params;
  params.seed = 1;
  params.maxSuccess = 300;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata{}, params);
  if (!result.template is<rc::detail::SuccessResult>())
    rc::detail::printResultMessage(result, std::cerr);
  return result.template is<rc::detail::SuccessResult>();
}

std::string any_of(std::vector<std::string> choices) {
  return *rc::gen::elementOf(std::move(choices));
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(dialect, testing::settings_fixture)

BOOST_AUTO_TEST_CASE(every_way_of_saving_a_file_gives_the_same_settings) {
  const std::string plain = "[job]\nmodel=mlp\nmin-workers=2\n";
  for (const auto& text : std::vector<std::string>{
           plain,
           "[job]\r\nmodel=mlp\r\nmin-workers=2\r\n",
           "[job]\rmodel=mlp\rmin-workers=2",
           "\ufeff" + plain,
           "\xff\xfe" + as_utf16(plain, false),
           "\xfe\xff" + as_utf16(plain, true),
           as_utf16(plain, false),
           plain + "\x1a",
           "# caf\xe9 in Latin-1\n" + plain,
           "; a\n[job] # b\nmodel = mlp ; c\n  # d\nmin-workers = 2\t# e\n",
           "[ JOB ]\n  Model = \"mlp\"\n\tMIN_WORKERS : '2';two\n",
           "[job]\n\u00a0model\u00a0=\u00a0\u201cmlp\u201d\nmin-workers=\u20182\u2019\u00a0\n",
           "[job]\nmodel=mlp\n[data]\n[job]\nmin-workers=2\n",
           "job.model=mlp\njob.min-workers=2\n",
       })
    BOOST_TEST(summary(read(text)) == "job.model=mlp|job.min-workers=2|", printable(text));
}

BOOST_AUTO_TEST_CASE(comment_signs_inside_quotes_and_paths_are_text) {
  BOOST_TEST(
      summary(read("[a]\nb=x#y;z # c\nc=\"x ; y # z\"\nd=it's\ne=\"\\\"\\\\\\d\"\nf= # c\n")) ==
      "a.b=x#y;z|a.c=x ; y # z|a.d=it's|a.e=\"\\\\d|a.f=|");
  BOOST_TEST(parse_job(read("[job]\nmodel=mlp\nbatch=7;seven\n")).batch == 7);
}

BOOST_AUTO_TEST_CASE(a_long_line_is_read_whole_or_refused) {
  const std::string path(5000, 'p');
  BOOST_TEST(read("[data]\ntrain=" + path).at(0).value == path);
  BOOST_TEST(
      refused([&] { read("[data]\ntrain=" + path + path); }, "job.ini:2: a line holds 8192"));
}

BOOST_AUTO_TEST_CASE(bad_syntax_is_named_with_its_line) {
  for (const auto& row : std::vector<std::pair<std::string, std::string>>{
           {"[job]\r\n\r\nmodel mlp\r\nbatch=1", "job.ini:3: expected [section] or key = value"},
           {"[job\n", "job.ini:1: expected [section]"},
           {"[job] batch=1\n", "job.ini:1: expected [section]"},
           {"[" + std::string(60, 'j') + "]\n", "job.ini:1: expected [section]"},
           {"[job]\n=1\n", "job.ini:2: expected"},
           {"model=mlp\n", "job.ini:1: \"model\" stands before any section"},
           {"[job]\nmodel=\"mlp\n", "job.ini:2: the closing quote is missing"},
           {"[job]\nmodel='a' b\n", "job.ini:2: \"b\" follows the closing quote"},
           {"[job]\nseed=1\n[JOB]\nSeed=2\n", "job.ini:4: \"job.seed\" was already set on line 2"},
       })
    BOOST_TEST(refused([&] { read(row.first); }, row.second));
}

BOOST_AUTO_TEST_CASE(what_is_no_settings_file_is_refused) {
  BOOST_TEST(refused([&] { read_settings(dir / "none.ini"); }, "none.ini: cannot read"));
  BOOST_TEST(refused([&] { read_settings(dir.path()); }, "is a folder"));
  BOOST_TEST(refused([&] { read_settings("/dev/zero"); }, "1 MiB at most"));
  BOOST_TEST(refused([&] { read("\x1f\x8b\x08"); }, "not a text file"));
}

BOOST_AUTO_TEST_CASE(paths_start_from_the_file_the_working_directory_or_home) {
  auto settings = read("[job]\nmodel=m\n[data]\ntrain=a/../b c\ntrain-labels=~/l\ntest=/t\n");
  settings.push_back(parse_override("data.test-labels=here #1"));
  const auto data = parse_job(settings).data;
  BOOST_TEST(data.train == canonical(dir.path()) / "b c");
  if (const char* home = std::getenv("HOME"))
    BOOST_TEST(data.train_labels == std::filesystem::path(home) / "l");
  BOOST_TEST(data.test == "/t");
  BOOST_TEST(data.test_labels == std::filesystem::current_path() / "here #1");
}

BOOST_AUTO_TEST_CASE(an_override_needs_a_section_a_key_and_an_equals_sign) {
  BOOST_TEST(summary({parse_override(" Job.Min_Workers = '3' "), parse_override("a.b='c'=d")}) ==
             "job.min-workers=3|a.b='c'=d|");
  for (const char* bad : {"", "job.batch", "batch=1", ".batch=1", "job.=1"})
    BOOST_TEST(refused([&] { parse_override(bad); }, "--set: expected section.key=value"));
}

BOOST_AUTO_TEST_CASE(any_quoted_value_survives_any_layout) {
  BOOST_TEST(holds_with_a_fixed_seed([&] {
    const auto value =
        *rc::gen::container<std::string>(rc::gen::elementOf(std::string("a1 #;=:[]'\"\\")));
    std::string escaped;
    for (const char c : value)
      escaped += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
    const auto gap = [] { return any_of({"", " ", "\t", "\u00a0"}); };
    const auto end = any_of({"\n", "\r\n", "\r"});
    const auto settings =
        read(any_of({"", "\ufeff"}) + gap() + "[Model]" + end + "# c" + end + gap() +
             any_of({"a-b", "A_B"}) + gap() + "=" + gap() + '"' + escaped + '"' + gap() +
             any_of({"", "# \"", "; '"}) + any_of({"", end}));
    RC_ASSERT(summary(settings) == "model.a-b=" + value + "|");
    RC_ASSERT(settings[0].origin.ends_with(":3"));
  }));
}

BOOST_AUTO_TEST_CASE(a_damaged_file_gives_a_job_or_one_printable_line) {
  BOOST_TEST(holds_with_a_fixed_seed([&] {
    std::string text = "[job]\nmodel='mlp'\nworkers=4\nstep-timeout=1.5s\n[optimizer]\nlr=1e-3\n";
    for (int changes = *rc::gen::inRange(1, 5); changes > 0; --changes)
      text[*rc::gen::resize(100, rc::gen::inRange<size_t>(0, text.size()))] =
          *rc::gen::resize(100, rc::gen::arbitrary<char>());
    try {
      RC_ASSERT(!parse_job(read(text)).model.empty());
    } catch (const input_error& error) {
      RC_ASSERT(printable(error.what()) == error.what());
    }
  }));
}

BOOST_AUTO_TEST_SUITE_END()
