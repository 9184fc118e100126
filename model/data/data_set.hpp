#pragma once

#include "config/job_settings.hpp"
#include "model/data/mapped_array.hpp"

#include <optional>

namespace troupe {

/// Samples and, if there are any, one label for each.
struct sample_set {
  mapped_array inputs;
  std::optional<mapped_array> labels;
};

/// A job's data files, mapped and found to fit each other.
struct data_set {
  sample_set train;
  std::optional<sample_set> test;
};

/// `files` are the user's and `decoded` open their decoded copies. Throws `input_error`.
data_set open_data_set(const data_settings& files, const data_settings& decoded);

/// Throws `input_error` unless every sample has a label from 0 to `classes` - 1.
void check_classes(const data_set& data, int64_t classes);

} // namespace troupe
