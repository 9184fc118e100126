#pragma once

#include "model/parallel/tensor_cuts.hpp"

namespace troupe {

/// Gives all ranks rank 0's first weights and seed. Layers may be split before the ranks are
/// connected, so until then it keeps those layers' whole tensors on the CPU.
class split_start {
public:
  /// Before the layers are split.
  split_start(const torch::nn::Module& module, const std::vector<planned_layer>& layers,
              tensor_group group);

  /// All ranks call it before each use. It makes its collectives once for each connection, since
  /// one of them may then be a replacement, which cannot know that the others have started.
  ///
  /// Throws `input_error` if `in_pass`, and a tensor differs that the pass may have used already.
  void share(bool in_pass);

private:
  struct entry {
    std::string name;
    at::Tensor own;
    bool of_split_layer = false;
    std::optional<tensor_cut> cut;
    at::Tensor whole; ///< What it was before it was cut.
  };

  /// A hash of what it started from, or 0 for a shard that has been given other values since.
  int64_t mark_of(const entry& tensor) const;
  void take_from_rank_zero(collectives& peers, entry& tensor) const;

  tensor_group group_;
  int64_t layout_ = 0;
  size_t count_ = 0;
  std::vector<entry> unshared_; ///< Empty once the ranks have started.
  std::optional<std::weak_ptr<const void>> connection_;
};

} // namespace troupe
