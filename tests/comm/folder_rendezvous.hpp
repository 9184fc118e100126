#pragma once

#include "net/comm/communicator.hpp"
#include "tests/support/temp_dir.hpp"

#include <algorithm>
#include <thread>

namespace troupe::testing {

/// A rendezvous among processes, with a file for each key.
class folder_rendezvous final : public rendezvous {
public:
  explicit folder_rendezvous(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void put(const std::string& key, const std::string& value) override {
    const auto partial = file_of(key) += ".partial";
    std::ofstream(partial, std::ios::binary) << value;
    std::filesystem::rename(partial, file_of(key));
  }

  std::string get(const std::string& key) override {
    for (; !aborted_; std::this_thread::sleep_for(std::chrono::microseconds(300)))
      if (has(key))
        return read_file(file_of(key));
    throw interrupted();
  }

  bool has(const std::string& key) const { return std::filesystem::exists(file_of(key)); }

  /// Makes every `get` throw, now and later.
  void abort() { aborted_ = true; }

private:
  std::filesystem::path file_of(std::string key) const {
    std::ranges::replace(key, '/', '_');
    return folder_ / key;
  }

  std::filesystem::path folder_;
  std::atomic<bool> aborted_ = false;
};

} // namespace troupe::testing
