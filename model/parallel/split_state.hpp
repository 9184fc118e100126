#pragma once

#include "model/parallel/tensor_cuts.hpp"
#include "model/tensors/tensor_transfer.hpp"

// Between the state of a whole model, which is what files hold, and the states of its parts.

namespace troupe {

/// What a state has, kept while its module is cut down to one part.
class whole_state {
public:
  explicit whole_state(const training_state& state);

  /// The state of `module`, whose tensors are by now the pieces of that part.
  std::unique_ptr<training_state> part(const torch::nn::Module& module,
                                       const optimizer_settings& optimizer, at::Device device,
                                       const tensor_cuts& cuts, int index) const;

private:
  tensor_map tensors_;
  progress counters_;
  std::map<std::string, int64_t> updates_;
};

/// The cut tensors of `state.contents()`, joined on the CPU of the member that holds `root_part`.
/// `model_group` has a member for each part, and all of them call this. The others get nothing.
tensor_map collect_parts(const training_state& state, const tensor_cuts& cuts,
                         communicator& model_group, int root_part);

/// The `state_dict` of the whole model, from what `collect_parts` gave.
std::vector<named_tensor> whole_state_dict(const training_state& state, const tensor_map& whole);

} // namespace troupe
