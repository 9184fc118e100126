#pragma once

#include "config/job_settings.hpp"
#include "model/data/feature_column.hpp"
#include "model/data/mapped_array.hpp"

#include <optional>

namespace troupe {

/// Samples and, if there are any, one label for each. Text and tokens are one-dimensional.
struct sample_set {
  mapped_array inputs;
  std::optional<mapped_array> labels;
};

/// A job's data files, mapped and found to fit each other.
struct data_set {
  sample_set train;
  std::optional<sample_set> test;
  int64_t classes = 0;                    ///< How many the labels have; 0 if they are not classes.
  std::vector<std::string> class_names;   ///< By class; none if each label is its class's number.
  std::vector<std::string> feature_names; ///< Of a table; else none.
  feature_columns columns;                ///< What those are made from.
};

/// `files` are the user's and `decoded` open their decoded copies. Throws `input_error`.
data_set open_data_set(const data_settings& files, const data_settings& decoded);

/// Throws `input_error` unless every sample has a label from 0 to `classes` - 1.
void check_classes(const data_set& data, int64_t classes);

/// Throws `input_error` if a mapped file has been written to. Call it after reading a step's data.
void check_unchanged(const data_set& data);

/// Lines that show what the files and a table's columns were taken for, so that a wrong guess is
/// seen at once.
std::string describe_data(const data_set& data);

/// Whether the first values are those of bytes, stored in a type that is not divided by 255.
bool holds_unscaled_bytes(const mapped_array& samples);

/// Throws `input_error` if only one of the training and the held-out file would be scaled.
void check_scales(const data_set& data);

} // namespace troupe
