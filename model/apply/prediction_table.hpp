#pragma once

#include "base/staged_file.hpp"
#include "model/files/apply_request.hpp"

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <string>
#include <vector>

namespace troupe {

/// Predictions as CSV, written as they come. A file appears only when it is whole.
class prediction_table {
public:
  /// `class_names` has one for each class, or none for values. Throws `input_error`.
  prediction_table(const prediction_order& order, int output, std::vector<std::string> class_names);

  /// Takes a classifier's logits, or values.
  void add(const at::Tensor& outputs);
  void finish();

private:
  std::string header(int64_t columns) const;
  std::string cell(const std::string& text) const;

  int output_;
  unique_fd file_;
  std::filesystem::path name_;
  std::optional<staged_file> staged_;
  std::vector<std::string> class_names_;
  bool probabilities_;
  int64_t columns_ = -1;
};

} // namespace troupe
