#pragma once

#include "base/unique_fd.hpp"

#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <vector>

namespace troupe {

/// Writes scalars to a new event file for TensorBoard, which is made with the first of them.
class tensorboard_file {
public:
  struct value {
    std::string tag;
    double number = 0;
  };

  explicit tensorboard_file(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// These two write nothing until `flush`. Times are in Unix seconds.
  void add(double time, int64_t step, const std::vector<value>& values);

  /// Has readers drop what any file of the folder holds of the steps after `step`.
  void rewind(double time, int64_t step);

  /// Writes all that was added or, with `std::system_error`, drops it.
  void flush();

private:
  void open();

  std::filesystem::path folder_;
  unique_fd file_;
  int64_t file_bytes_ = 0;
  std::string pending_;
  double first_time_ = std::numeric_limits<double>::max();
  bool has_values_ = false;
};

} // namespace troupe
