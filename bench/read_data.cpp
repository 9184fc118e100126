// Decodes data files as an agent does, and prints what they hold and what that cost, as JSON.

#include "config/job_settings.hpp"
#include "model/data/data_set.hpp"
#include "model/data/decoded_data_set.hpp"

#include <nlohmann/json.hpp>

#include <chrono>
#include <fstream>
#include <iostream>

namespace {

/// Not from getrusage, whose figure starts at that of the parent process.
int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;)
    if (int64_t kib = 0; word == "VmHWM:" && status >> kib)
      return kib * 1024;
  throw std::runtime_error("/proc/self/status has no VmHWM");
}

nlohmann::json read_data(const std::vector<std::string>& overrides) {
  troupe::setting_list settings;
  for (const auto& given : overrides)
    settings.push_back(troupe::parse_override(given));
  const auto files = troupe::parse_job(settings).data;
  const auto start = std::chrono::steady_clock::now();
  const troupe::decoded_data_set decoded(files);
  const auto data = troupe::open_data_set(files, decoded.paths());
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  uintmax_t decoded_bytes = 0;
  for (const auto& path : {decoded.paths().train, decoded.paths().train_labels})
    decoded_bytes += path.empty() ? 0 : std::filesystem::file_size(path);
  return {{"samples", data.train.inputs.identity()},
          {"labels", data.train.labels ? data.train.labels->identity() : ""},
          {"classes", data.classes},
          {"seconds", took.count()},
          {"peak_resident_bytes", peak_resident_bytes()},
          {"decoded_bytes", decoded_bytes}};
}

} // namespace

/// Each argument is a `section.key=value` of a job.
int main(int argc, char** argv) {
  try {
    std::cout << read_data({argv + 1, argv + argc}) << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
