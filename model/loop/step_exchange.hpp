#pragma once

#include "model/state_sync.hpp"
#include "net/comm/communicator.hpp"

#include <ATen/core/Tensor.h>

#include <vector>

namespace troupe {

/// What one worker, or all of them, made of a loop's step.
struct step_tally {
  double loss = 0;
  double weight = 0;
  int64_t samples = 0;
  bool finite = true;
};

/// The two exchanges that a loop's step needs, with memory that outlives an interrupted one.
class step_exchange {
public:
  explicit step_exchange(at::Device device) : device_(device) {}

  /// Replaces each gradient by the mean over the members, by their `weight`s. A gradient that no
  /// member has stays undefined. Returns whether all are finite.
  bool average_gradients(communicator& world, const std::vector<at::Tensor>& parameters,
                         double weight);

  /// Ends a step: it sums up the members' tallies, and gives all of them rank 0's `buffers`.
  /// `loss` is undefined if the step has none, and then the result's is 0.
  step_tally close(communicator& world, const at::Tensor& loss, step_tally own,
                   const std::vector<at::Tensor>& buffers);

  /// Call once an interrupted exchange's communicator is closed.
  void clear() { lent_.clear(); }

private:
  at::Device device_;
  at::Tensor scratch_; ///< Bytes.
  lent_tensors lent_;
};

} // namespace troupe
