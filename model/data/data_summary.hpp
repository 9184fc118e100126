#pragma once

#include "model/data/data_set.hpp"

namespace troupe {

/// One line that shows what the files were taken for, so that a wrong guess is seen at once.
std::string describe_data(const data_set& data);

/// Whether the first values are those of bytes, stored in a type that is not divided by 255.
bool holds_unscaled_bytes(const mapped_array& samples);

/// Throws `input_error` if only one of the training and the held-out file would be scaled.
void check_scales(const data_set& data);

} // namespace troupe
