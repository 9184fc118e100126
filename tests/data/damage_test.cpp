#include "base/text.hpp"
#include "tests/data/reader_checks.hpp"

#include <boost/test/unit_test.hpp>

#include <random>

using namespace troupe;
using namespace troupe::testing;

namespace {

std::string damaged(std::string bytes, std::mt19937& random) {
  for (auto count = 1 + random() % 3; count > 0 && !bytes.empty(); --count) {
    const size_t at = random() % bytes.size();
    const auto kind = random() % 3;
    if (kind == 0)
      bytes[at] = static_cast<char>(random());
    else if (kind == 1)
      bytes.erase(at, 1 + random() % 4);
    else
      bytes.replace(at, random() % 2, bytes.substr(random() % bytes.size(), 1 + at % 4));
  }
  return bytes;
}

} // namespace

BOOST_AUTO_TEST_CASE(every_reader_refuses_a_damaged_file_cleanly_or_reads_it_consistently) {
  std::mt19937 random(13);
  for (const auto* reader : reader_names) {
    const auto seeds = seeds_for(reader);
    int accepted = 0;
    constexpr int rounds = 1000;
    for (int round = 0; round < rounds; ++round) {
      const auto bytes = damaged(seeds[random() % seeds.size()], random);
      BOOST_TEST_INFO(reader << ": " << printable(bytes));
      BOOST_CHECK_NO_THROW(accepted += check_reader(reader, bytes) ? 1 : 0);
    }
    BOOST_TEST((accepted > 0 && accepted < rounds), reader << " accepted " << accepted);
  }
}
