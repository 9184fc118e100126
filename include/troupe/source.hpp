#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>

namespace troupe {

using tensor_map = std::map<std::string, at::Tensor>;

/// Numbered samples, which the trainer shuffles and counts in epochs.
struct indexed_source {
  int64_t size = 0;
  /// The samples at `indices` (int64, on the CPU), each tensor with one row for each of them.
  std::function<tensor_map(const at::Tensor& indices)> get;
  /// How many steps are loaded ahead, each on a thread. Above 0, `get` must be safe for that.
  int threads = 0;
};

/// The rows of tensors that all have the same first size.
indexed_source from_tensors(tensor_map tensors);

/// Samples that are computed. The global batch of a step is the indices 0 to `job.batch` - 1.
struct function_source {
  /// One sample. libtorch's CPU generator has been seeded from the three arguments.
  std::function<tensor_map(uint64_t seed, int64_t step, int64_t index)> sample;
  int64_t size = 0; ///< As `model::test` only: how many samples to score. Their step is -1.
};

/// What a stream is asked for.
struct stream_request {
  int64_t samples = 0; ///< This worker's share of `job.batch`. Any other number is accepted too.
  int64_t step = 0;
  int rank = 0;
  int world_size = 1;
  std::stop_token stop; ///< Once it is set, stop waiting for data: return or throw soon.
};

/// Each worker's own samples. The gradient is the mean over all that the workers bring to a step.
struct stream_source {
  /// The next samples as rows, an empty map for none just now, or `std::nullopt` at the end.
  /// The job ends early once all streams have.
  std::function<std::optional<tensor_map>(const stream_request&)> next;
};

/// Where a model's samples come from. By default, from the files of `[data]`.
using source = std::variant<std::monostate, indexed_source, function_source, stream_source>;

} // namespace troupe
