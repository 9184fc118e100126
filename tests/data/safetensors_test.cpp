#include "model/files/safetensors.hpp"
#include "tests/data/file_bytes.hpp"
#include "tests/model/decoded_data.hpp"

#include <random>

using namespace troupe;
using namespace troupe::testing;

namespace {

/// A file with `header` and eight bytes of data.
std::string with_header(const std::string& header) {
  return bytes_of(std::vector{header.size()}) + header + "12345678";
}

std::string one_tensor(const std::string& shape, const std::string& offsets) {
  return with_header(R"({"w":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets +
                     "}}");
}

void check_damaged(const std::string& file, const std::string& cause) {
  check_refused([&] { parse_safetensors(file, "w.safetensors"); },
                {"w.safetensors is damaged", cause});
}

} // namespace

BOOST_AUTO_TEST_SUITE(safetensors_files)

BOOST_AUTO_TEST_CASE(random_tensors_come_back_and_a_cut_file_does_not) {
  const std::vector<std::pair<std::string, size_t>> types = {
      {"U8", 1}, {"BF16", 2}, {"F32", 4}, {"I64", 8}};
  const std::vector<std::string> names = {"fc.weight", "\"quoted\\", "größe\n", ""};
  std::mt19937 random(17);
  for (int round = 0; round < 200; ++round) {
    std::vector<safetensors_entry> entries(random() % 6);
    std::map<std::string, std::string> contents;
    std::string data;
    for (auto& entry : entries) {
      entry.name = names[random() % names.size()] + std::to_string(contents.size());
      std::tie(entry.type, entry.bytes) = types[random() % types.size()];
      entry.shape.resize(random() % 4);
      for (auto& size : entry.shape)
        entry.bytes *= size = static_cast<int64_t>(random() % 5);
      data += contents[entry.name] = std::string(entry.bytes, static_cast<char>(random()));
    }
    const text_map metadata = {{names[random() % names.size()], names[random() % names.size()]}};
    const auto file = safetensors_header(entries, metadata) + data;
    const auto index = parse_safetensors(file, "w.safetensors");
    BOOST_CHECK(index.metadata == metadata && index.entries.size() == entries.size());
    for (const auto& entry : entries) {
      const auto& found = index.entries.at(entry.name);
      BOOST_CHECK(found.type == entry.type && found.shape == entry.shape);
      BOOST_CHECK(file.substr(found.offset, found.bytes) == contents[entry.name]);
    }
    check_damaged(file.substr(0, random() % file.size()), "truncated");
  }
}

BOOST_AUTO_TEST_CASE(a_header_that_does_not_fit_its_file_is_refused) {
  BOOST_TEST(parse_safetensors(one_tensor("[2]", "[0,8]"), "").entries.size() == 1U);
  check_damaged("\xff\xff\xff\xff\xff\xff\xff\x7f{}", "truncated");
  check_damaged(one_tensor("[1000000000000]", "[0,4000000000000]"), "truncated");
  check_damaged(one_tensor("[1000000000000]", "[0,8]"), "does not match its shape");
  check_damaged(one_tensor("[4611686018427387906]", "[0,8]"), "does not match its shape");
  check_damaged(one_tensor("[-1,-2]", "[0,8]"), "no proper shape");
  check_damaged(one_tensor("[2]", "[0,1e300]"), "no proper shape");
  check_damaged(one_tensor("[1]", "[4,8]"), "belong to none");
  check_damaged(one_tensor("[2]", "[0,8]") + "x", "belong to none");
  check_damaged(with_header(std::string(100'000, '[')), "cannot be read");
}

BOOST_AUTO_TEST_SUITE_END()
