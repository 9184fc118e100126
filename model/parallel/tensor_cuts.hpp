#pragma once

#include "model/tensors/training_state.hpp"
#include "troupe/split.hpp"

#include <map>
#include <optional>

namespace torch::nn {
class LinearImpl; // NOLINT(readability-identifier-naming): libtorch's name.
}

namespace troupe {

/// How one tensor is dealt to the parts of a model.
struct tensor_cut {
  int64_t dim = 0;
  std::vector<int64_t> sizes; ///< Along `dim`, for each part.
  std::optional<int> owner;   ///< Instead: this part has all of it, and the others an empty tensor.

  at::Tensor piece(const at::Tensor& whole, int part) const;
  at::Tensor join(const std::vector<at::Tensor>& pieces) const;
};

/// By the tensors' names. Those that all parts hold whole are left out.
using tensor_cuts = std::map<std::string, tensor_cut>;

struct planned_layer {
  std::string name;
  torch::nn::LinearImpl* layer = nullptr;
  layer_split split;
  std::vector<int64_t> widths; ///< Each rank's share of the features that are split.
};

/// The layers that `plan` names. Throws `input_error` if they cannot be split among `ranks`.
std::vector<planned_layer> match_plan(const torch::nn::Module& module, const split_plan& plan,
                                      int ranks);

tensor_cuts cuts_of(const std::vector<planned_layer>& layers);

/// Gives each part the tensors that only its child of the module has.
tensor_cuts cuts_by_child(const std::vector<named_tensor>& state_dict,
                          const std::vector<std::string>& children);

} // namespace troupe
