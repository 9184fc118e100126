#pragma once

#include "model/data/sample_order.hpp"
#include "model/learner.hpp"
#include "troupe/source.hpp"

namespace troupe {

/// A worker's own stream, and how its samples make up a global batch with those of the others.
class stream_feed {
public:
  /// Throws `input_error`.
  stream_feed(stream_source stream, const trainer_options& options, at::Device device);

  /// Waits until some member has samples for `step`. Returns false if all streams have ended.
  /// Samples that an interrupted step has taken are used for that step again.
  bool gather(int64_t step, communicator& world, const std::stop_token& stop);

  // What the last `gather` has agreed on.

  int64_t batch_size() const { return batch_size_; }
  index_range own_positions() const { return own_; }
  int first_rank_with_samples() const { return first_rank_; }

  /// A part of `own_positions`.
  tensor_map rows(index_range positions) const;

private:
  void draw(int64_t step, const communicator& world, const std::stop_token& stop);

  stream_source stream_;
  std::function<void(bool)> awaiting_data_;
  at::Device device_;
  uint64_t seed_;
  int64_t wanted_batch_;

  tensor_map taken_;
  int64_t taken_count_ = 0;
  int64_t taken_for_ = -1; ///< A step.
  uint64_t draws_ = 0;     ///< For that step.
  bool ended_ = false;

  int64_t batch_size_ = 0;
  index_range own_;
  int first_rank_ = 0;
};

} // namespace troupe
