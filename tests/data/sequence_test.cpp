#include "tests/data/decoding.hpp"

#include <random>

using namespace troupe;
using namespace troupe::testing;

namespace {

struct sequence_decoding : decoding {
  sequence_decoding() { options.format = data_format::automatic; }

  /// Gzipped, copied or mapped, by chance.
  mapped_array decode_somehow(const std::string& bytes) {
    options.map_from_bytes = random() % 2 * 1'000'000;
    return decode(random() % 3 == 0 ? gzip(bytes) : bytes);
  }

  std::string text_of(const std::string& bytes) {
    const auto array = decode_somehow(bytes);
    BOOST_CHECK(array.format() == file_format::text && array.type() == element_type::u8);
    return {array.elements(), static_cast<size_t>(array.samples())};
  }

  template <class T>
  void check_tokens(const std::string& start, const std::vector<T>& tokens) {
    const auto array = decode_somehow(start + bytes_of(tokens));
    BOOST_CHECK(array.format() == file_format::tokens && array.sample_shape().empty());
    BOOST_TEST(std::ranges::equal(values_of(array), tokens));
  }

  /// The lower ones are the more frequent, as in a real vocabulary.
  template <class T>
  std::vector<T> random_tokens(uint32_t vocabulary) {
    std::vector<T> tokens(200 + random() % 2000);
    std::ranges::generate(tokens, [&] { return random() % (1 + random() % vocabulary); });
    return tokens;
  }

  std::mt19937 random{9};
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(text_and_tokens, sequence_decoding)

BOOST_AUTO_TEST_CASE(random_text_comes_back_as_utf8_from_every_marked_encoding) {
  const std::vector<std::string> pieces = {"word", " ", "\n", "\r\n", "\t", "é", "語", "😀", "1,2"};
  for (int round = 0; round < 20; ++round) {
    std::string text;
    // The long ones have characters that lie across the reader's pieces.
    for (auto count = 1 + random() % (round < 4 ? 60'000 : 100); count > 0; --count)
      text += pieces[random() % pieces.size()];
    BOOST_CHECK(text_of(text) == text);
    for (const auto* encoding : {"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"})
      BOOST_TEST((text_of(encoded("\uFEFF" + text, encoding)) == text), encoding);
  }
}

BOOST_AUTO_TEST_CASE(text_in_an_old_encoding_keeps_its_bytes) {
  const auto bytes = encoded("Grüße aus Köln\n", "WINDOWS-1252");
  BOOST_TEST(text_of(bytes) == bytes);
}

BOOST_AUTO_TEST_CASE(random_tokens_come_back_bare_or_after_either_header) {
  for (int round = 0; round < 20; ++round) {
    for (const uint32_t vocabulary : {4, 20, 65, 50'257}) {
      const auto narrow = random_tokens<uint16_t>(vocabulary);
      check_tokens("", narrow);
      check_tokens(llm_c_start(narrow.size(), /*wide=*/false), narrow);
    }
    const auto wide = random_tokens<uint32_t>(128'256);
    check_tokens(llm_c_start(wide.size(), /*wide=*/true), wide);
  }
}

BOOST_AUTO_TEST_CASE(bare_tokens_of_32_or_64_bits_are_not_read_as_more_of_16) {
  for (const auto format : {data_format::automatic, data_format::tokens}) {
    options.format = format;
    for (const uint32_t vocabulary : {4, 50'257, 66'000, 262'144}) {
      auto tokens = random_tokens<uint32_t>(vocabulary);
      for (size_t at = 7; at < tokens.size(); at += 50)
        tokens[at] = vocabulary - 1;
      check_tokens("", tokens);
      check_tokens("", std::vector<int64_t>(tokens.begin(), tokens.end()));
    }
  }
}

BOOST_AUTO_TEST_CASE(the_job_can_say_what_a_file_without_a_header_is) {
  options.format = data_format::tokens;
  BOOST_TEST(values_of(decode("abcd")) == (std::vector<double>{0x6261, 0x6463}));
  options.format = data_format::text;
  BOOST_TEST(text_of("\x01\x02\x03") == "\x01\x02\x03");
}

BOOST_AUTO_TEST_CASE(damaged_files_are_refused) {
  const auto tokens = bytes_of<uint16_t>({1, 2, 3});
  check_bad(tokens + "x", "truncated");
  check_bad(llm_c_start(4'000'000'000, false) + tokens, "too small for the 4000000000 values");
  check_bad(llm_c_start(2, false) + tokens, "stray bytes");
  check_bad(llm_c_start(3, false).substr(0, 100), "truncated inside its llm.c header");
  check_bad(encoded("\uFEFFabc", "UTF-16LE") + "d", "byte 8 is not");
  check_bad("\uFEFF", "empty");
  check_bad("\xff\xfe", "empty");
  check_bad("version https://git-lfs.github.com/spec/v1\n", "git lfs pull");
}

BOOST_AUTO_TEST_SUITE_END()
