#pragma once

#include "model/state_share.hpp"
#include "model/tensors/progress.hpp"

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace torch::nn {
class Module; // NOLINT(readability-identifier-naming): libtorch's name.
}

namespace troupe {

struct named_tensor {
  std::string name;
  at::Tensor tensor;
};

/// The `elements` of a tensor from `first` on.
struct tensor_piece {
  int64_t first = 0;
  at::Tensor elements;
};

/// The module's parameters and buffers as PyTorch names them, a tied one under each of its names.
std::vector<named_tensor> state_dict_of(const torch::nn::Module& module);

bool has_batch_norm(const std::vector<named_tensor>& state_dict);

/// Where a trainable parameter lies in the flat tensors of its group.
struct parameter_slot {
  std::string name;  ///< The first of its names, if it is tied.
  at::Tensor tensor; ///< The module's own.
  size_t group = 0;
  int64_t begin = 0;
  int64_t end = 0; ///< Past the zeros that pad it to a cache line.

  /// This parameter's part of `flat`, in its shape.
  at::Tensor in(const at::Tensor& flat) const {
    return flat.narrow(0, begin, tensor.numel()).view(tensor.sizes());
  }
};

/// What the optimizer keeps for the elements of a group from `begin` up to `end`.
struct moment_stretch {
  int64_t begin = 0;
  int64_t end = 0;
  std::vector<at::Tensor> moments;
};

/// The trainable parameters of one element type, end to end.
struct parameter_group {
  at::ScalarType type = at::kFloat;
  int64_t size = 0;
  bool of_part = false; ///< Whether only the replicas in one part of a split model have them.
  at::Tensor values;
  /// One for each slice that is held; or, if the optimizer is not sharded, one for all.
  std::map<int, moment_stretch> stretches;
};

/// How trainable parameters lie in flat tensors.
struct parameter_layout {
  /// The last group is common to all parts, and of float32 or wider. It may be empty.
  std::vector<parameter_group> groups;
  /// By group, and within one in the order in which backward usually finishes them.
  std::vector<parameter_slot> slots;
};

/// `of_part` names those that differ between the parts of a split model. With `widens`, the 16-bit
/// ones lie in float32.
parameter_layout lay_out_parameters(const std::vector<named_tensor>& parameters,
                                    const std::set<std::string>& of_part, bool widens);

/// All that the holders of one step have in common. Its tensors are views of one block of memory,
/// so that one operation can send, replace or update many of them. The slices of a sharded
/// optimizer lie outside the block.
class training_state {
public:
  /// Moves the module's parameters and buffers into a block on `device`. Throws `input_error`.
  /// `of_part` names those that differ between the parts of a split model. If it is `sliced`,
  /// it holds no slice yet.
  training_state(const torch::nn::Module& module, const optimizer_settings& optimizer,
                 at::Device device, const std::set<std::string>& of_part = {}, bool sliced = false);

  /// Every tensor, as bytes.
  const at::Tensor& block() const { return block_; }

  /// The module's buffers, as bytes.
  const at::Tensor& buffer_bytes() const { return buffer_bytes_; }

  const parameter_layout& layout() const { return layout_; }
  const std::vector<parameter_group>& groups() const { return layout_.groups; }
  const std::vector<parameter_slot>& slots() const { return layout_.slots; }

  /// The module's tensors as PyTorch names them, a tied one under each of its names.
  const std::vector<named_tensor>& state_dict() const { return state_dict_; }

  /// The block in a few long tensors. Until the first step the moments are zeros.
  std::vector<named_tensor> rows(bool with_moments) const;

  /// Each tensor once, the optimizer's too. If that is sliced, a moment's parameter stands for it.
  std::vector<named_tensor> contents() const;

  /// How many numbers the optimizer keeps for each element.
  size_t moments() const { return moment_names_.size(); }

  bool is_sliced() const { return sliced_; }
  slice_list slices() const;

  /// For each group, a slice whose moments are zeros.
  std::vector<moment_stretch> make_slice(int slice) const;
  void add_slice(int slice, std::vector<moment_stretch> stretches);
  void keep_slices(const slice_list& kept);

  /// What some of the slices that it holds have of each parameter and moment in `contents`.
  std::map<std::string, std::vector<tensor_piece>> pieces_in(const slice_list& slices) const;

  /// The names of the slots that the model has frozen for now, each on a line.
  std::string frozen_slots() const;
  void freeze(const std::string& slots) const;

  bool has(const at::Tensor& tensor) const;

  /// Remembers the buffers, which a forward pass may change.
  void save_buffers();
  void restore_buffers();

  /// Call after a forward pass. Takes in buffers that it replaced, and throws if it did something
  /// to a parameter that would make the members drift apart.
  void audit();

  progress counters;

private:
  /// One of the module's tensors, and the view of the block that it is bound to.
  struct binding {
    std::string name;
    at::Tensor tensor;
    at::Tensor home;
    bool trainable = false;
    int64_t version = 0;
  };

  void enroll(const torch::nn::Module& module);
  void allocate(at::Device device);

  std::vector<std::string> moment_names_;
  bool sliced_;
  std::vector<named_tensor> state_dict_;
  std::vector<binding> parameters_;
  std::vector<binding> buffers_;
  parameter_layout layout_;
  at::Tensor block_;
  at::Tensor untrained_bytes_; ///< The frozen parameters, and the buffers.
  at::Tensor buffer_bytes_;
  at::Tensor saved_buffers_;
};

} // namespace troupe
