// What libFuzzer calls. Its first argument is the corpus, a folder that is named after a reader.

#include "tests/data/reader_checks.hpp"

#include <cstdint>
#include <filesystem>
#include <fstream>

namespace {

std::string fuzzed_reader;

} // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::filesystem::path corpus = *argc > 1 ? (*argv)[1] : "";
  fuzzed_reader = corpus.filename();
  int count = 0;
  for (const auto& seed : troupe::testing::seeds_for(fuzzed_reader))
    std::ofstream(corpus / ("seed-" + std::to_string(++count)), std::ios::binary) << seed;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  troupe::testing::check_reader(fuzzed_reader, {bytes, bytes + size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
