#pragma once

#include "model/data/data_set.hpp"
#include "troupe/source.hpp"

#include <ATen/core/Tensor.h>

#include <span>

namespace troupe {

/// How a model wants its batches.
struct batch_format {
  at::Device device = at::kCPU;
  at::ScalarType real_type = at::kFloat; ///< Of the inputs, and of targets that have fractions.
  bool classifier = false;
};

/// The inputs of `samples`. Unsigned bytes are scaled to lie between 0 and 1.
at::Tensor load_inputs(const sample_set& set, std::span<const int64_t> samples,
                       const batch_format& format);

/// The labels of `samples`; undefined if the set has none.
at::Tensor load_targets(const sample_set& set, std::span<const int64_t> samples,
                        const batch_format& format);

/// Each file as a read-only tensor in its stored type, under "train", "train-labels", "test" and
/// "test-labels". Nothing is copied, and the tensors may outlive `data`.
tensor_map mapped_files(const data_set& data);

} // namespace troupe
