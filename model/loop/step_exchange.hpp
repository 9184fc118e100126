#pragma once

#include "model/train/reducer.hpp"

#include <list>

namespace troupe {

/// What one worker, or all of them, made of a loop's step.
struct step_tally {
  double loss = 0;
  double weight = 0;
  int64_t samples = 0;
  bool finite = true;
  int64_t rates = 0; ///< Their hash.
  /// Numbers of which each member's own are summed. `close` alone sends them.
  std::vector<double> more;
};

/// The exchanges that a loop's step needs.
class step_exchange {
public:
  step_exchange(const job_settings& job, at::Device device, int64_t bucket_bytes)
      : job_(job), device_(device), bucket_bytes_(bucket_bytes) {}

  /// Replaces each gradient by the mean over the members, by their `weight`s. A gradient that no
  /// member has stays undefined. Returns whether all are finite.
  bool average_gradients(communicator& world, const std::vector<at::Tensor>& parameters,
                         double weight);

  /// Ends a step: it sums up the members' tallies, and gives all of them rank 0's `buffers`.
  /// `loss` is undefined if the step has none, and then the result's is 0.
  step_tally close(communicator& world, const at::Tensor& loss, const step_tally& own,
                   const std::vector<at::Tensor>& buffers);

  /// The backward pass from `loss`, and both of the above, in one exchange that overlaps with it.
  /// The gradients must be dropped before the next step.
  step_tally backward(communicator& world, const std::vector<at::Tensor>& parameters,
                      const at::Tensor& loss, const step_tally& own,
                      const std::vector<at::Tensor>& buffers);

  /// Call at the start of each generation.
  void reset();

private:
  struct cached_reducer {
    std::vector<at::Tensor> parameters;
    bool hooks = false;
    std::unique_ptr<reducer> sums;
    bool joined = false; ///< Whether this generation has used it.
  };

  reducer& reducer_for(communicator& world, const std::vector<at::Tensor>& parameters, bool hooks);

  const job_settings& job_;
  at::Device device_;
  int64_t bucket_bytes_;
  std::list<cached_reducer> reducers_; ///< The latest used comes first.
  size_t exposed_ = 0;                 ///< In this generation.
};

} // namespace troupe
