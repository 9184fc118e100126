#pragma once

#include "base/staged_file.hpp"
#include "model/files/apply_request.hpp"

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace troupe {

/// Predictions as CSV, written as they come. A file appears only when it is whole.
class prediction_table {
public:
  /// `class_names` has one for each class, or none for values. `ids`, if any, are a first column
  /// from its title on, and must outlive this. Throws `input_error`.
  prediction_table(const prediction_order& order, int output, std::vector<std::string> class_names,
                   std::span<const std::string> ids = {});

  /// Takes a classifier's logits, or values.
  void add(const at::Tensor& outputs);
  void finish();

private:
  std::string header(int64_t columns) const;
  std::string cell(const std::string& text) const;
  std::string next_id();

  int output_;
  unique_fd file_;
  std::filesystem::path name_;
  std::optional<staged_file> staged_;
  std::vector<std::string> class_names_;
  std::span<const std::string> ids_; ///< Those not yet written.
  bool probabilities_;
  int64_t columns_ = -1;
};

} // namespace troupe
