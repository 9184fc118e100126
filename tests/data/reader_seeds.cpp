#include "model/files/safetensors.hpp"
#include "tests/data/reader_checks.hpp"
#include "tests/data/sheet.hpp"
#include "tests/model/idx_files.hpp"

namespace troupe::testing {
namespace {

std::vector<std::string> table_seeds() {
  std::vector<std::string> seeds = {"1,2,0\n3,4,1\n", "id;a;y\n7;1.234,5;−1\n8;true;1\n",
                                    "Id,plan,age,class\n1,a,,0\n2,B,3.5,1\n3,,NA,0\n4,b,7,1\n",
                                    "x,p,label\nx,q,a\ny,q,b\n"};
  const sheet cells = {
      {"a", "b", "label"}, {"1.5", "-2e3", "é"}, {"3", "+4", "x, \"y\""}, {"5", "6.25", "é"}};
  std::mt19937 random(1);
  while (seeds.size() < 30)
    seeds.push_back(saved(cells, random_style(random)));
  return seeds;
}

} // namespace

std::vector<std::string> seeds_for(std::string_view reader) {
  const std::vector<int16_t> values = {1, 2, 3, 4, 5, 600};
  const auto six = bytes_of(values);
  if (reader == "csv")
    return table_seeds();
  if (reader == "npy")
    return {npy_start("<f2", {6}) + six, npy_start(">i2", {2, 3}, true, 2) + six,
            npy_start("|b1", {2, 3, 2}, true, 3) + six, gzip(npy_start("<f4", {3, 1}) + six)};
  if (reader == "idx")
    return {idx_bytes({2, 3}, values), idx_bytes<double>({1}, {0.5}),
            gzip(idx_bytes<uint8_t>({1, 2, 2}, {1, 2, 3, 4}))};
  if (reader == "text")
    return {"Plain text,\r\nin two lines", "\uFEFFé", encoded("\uFEFFé 😀\n", "UTF-16LE"),
            encoded("\uFEFF語\n", "UTF-32BE"), gzip("one ") + gzip("two")};
  if (reader == "tokens")
    return {six, gzip(six), llm_c_start(6, /*wide=*/false) + six, llm_c_start(3, true) + six};
  if (reader == "safetensors")
    return {safetensors_header({{"w", "I16", {2, 2}, 8}, {"b", "F32", {}, 4}, {"e", "U8", {0}, 0}},
                               {{"step", "3"}}) +
            six};
  if (reader == "manifest")
    return {
        R"({"format":"troupe checkpoint","version":2,"step":7,"bytes":12,"attempt":"attempt-0f",)"
        R"("pieces":[{"bytes":9,"crc32":123},{"bytes":3,"crc32":4000000000}]})"};
  throw std::invalid_argument(
      fmt::format("there is no reader {}, only {}", reader, fmt::join(reader_names, ", ")));
}

} // namespace troupe::testing
