#pragma once

#include "troupe/collectives.hpp"
#include "troupe/source.hpp"

#include <memory>
#include <vector>

namespace torch::nn {
class Module; // NOLINT(readability-identifier-naming): libtorch's name.
}

// Tensor parallelism: the `torch::nn::Linear` layers of a module, split among several workers.

namespace troupe {

enum class split_by {
  /// Each rank computes some of the outputs, from the whole input.
  column,
  /// Each rank takes some of the inputs, and all get the whole output. It may be given the whole
  /// input, or just its own part, as a column layer leaves it.
  row,
};

struct layer_split {
  std::string layers; ///< A name as `named_modules` has it. `*` stands for any text.
  split_by style = split_by::column;
  int64_t unit = 1;      ///< So many neighbouring features stay together, such as a head's.
  bool gathered = false; ///< Whether a column layer gives all ranks the whole output.
};

/// A layer follows the first entry that names it.
using split_plan = std::vector<layer_split>;

/// The workers that share the layers.
struct tensor_group {
  int rank = 0;
  int size = 1;
  /// Asked at each use, so they need not be connected when the layers are split.
  std::function<collectives&()> peers;
};

/// Splits the layers of a module in place and for good; the module does not need this object.
///
/// All ranks get rank 0's weights and one seed, and then run the same passes on the same inputs.
/// A split layer's entries in `parameters()` are this rank's shards. Its `weight` member can only
/// be used by calling the layer.
class split_module {
public:
  /// Throws `input_error`, and changes nothing, if the plan does not fit the module or the ranks.
  split_module(std::shared_ptr<torch::nn::Module> module, const split_plan& plan,
               tensor_group group);
  /// All ranks call it together, since it shares the weights. `peers` must outlive the use of the
  /// module.
  split_module(std::shared_ptr<torch::nn::Module> module, const split_plan& plan,
               collectives& peers);

  /// Gives all ranks rank 0's first weights, unless they have been used or loaded since. All of
  /// them call it. The first pass does so too, but throws `input_error` if tensors differ that are
  /// of no split layer, since it may have used those already.
  void share_weights() const;

  /// Joins all ranks' `shard` of the parameter `name`, or of its gradient. All of them call it.
  at::Tensor gather(const std::string& name, const at::Tensor& shard) const;

  /// Copies of the parameters and buffers as the plain module has them. All ranks call it.
  tensor_map whole_tensors() const;

  /// Takes this rank's share of such tensors. Throws `input_error`, and changes nothing, if one is
  /// missing or of another shape.
  void load_whole(const tensor_map& tensors) const;

private:
  struct impl;
  std::shared_ptr<impl> impl_;
};

} // namespace troupe
