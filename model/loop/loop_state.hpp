#pragma once

#include "model/loop/kept_gradients.hpp"

#include <set>

namespace troupe {

/// All that a loop keeps, and the copy of it from which an unfinished step is undone.
class loop_state {
public:
  explicit loop_state(at::Device device) : device_(device) {}

  // These throw `input_error` for a name that is taken or unfit.
  void add_module(torch::nn::Module& module, const std::string& prefix);
  void add_optimizer(const std::string& name, torch::optim::Optimizer& optimizer);
  void add_scheduler(const std::string& name, torch::optim::LRScheduler& scheduler);
  void add(const std::string& name, std::unique_ptr<kept_item> item, kept_as whose);

  /// Call once all is added. Throws `input_error` if an optimizer updates what is not kept.
  void seal();

  bool keeps(const torch::optim::Optimizer& optimizer) const;
  /// Whether it is a parameter of any kind.
  bool keeps(const at::Tensor& tensor) const;

  const std::vector<torch::nn::Module*>& modules() const { return modules_; }
  const std::vector<const void*>& schedulers() const { return schedulers_; }
  kept_gradients& gradients() const { return *gradients_; }

  std::string describe() const;

  /// The tensors of the modules, as PyTorch names them.
  const std::vector<named_tensor>& state_dict() const { return state_dict_; }
  const std::vector<at::Tensor>& buffers() const { return buffers_; }

  /// The replicated tensors that need a gradient now, each once.
  std::vector<at::Tensor> trainable() const;

  /// Unless `whole`, it leaves out the parameters and the optimizers.
  void remember(bool whole = true);

  /// Goes back to what was last remembered, and drops all gradients.
  void restore();
  void drop_gradients() const;

  /// A number that is the same on members with the same learning rates. Their sum is exact in a
  /// float.
  int64_t hash_of_rates(int64_t step) const;

  /// Numbers that change if a parameter or a learning rate does.
  std::vector<double> update_marks() const;

  std::vector<named_tensor> replicated() const;

  /// Takes what `replicated` gave. If it throws, nothing has changed.
  void adopt(const tensor_map& from);

  /// Throws on all members if replicated state differs between them by more than rounding.
  void require_level(collectives& world, int64_t step) const;

private:
  struct entry {
    std::string title; ///< For messages.
    std::unique_ptr<kept_item> item;
    kept_as whose = kept_as::replicated;
    const torch::optim::Optimizer* optimizer = nullptr;
    std::unique_ptr<kept_item> buffers; ///< Of a module.
  };

  /// What `remember` copies of an entry, if anything.
  kept_item* remembered_of(const entry& each) const;

  at::Device device_;
  std::vector<entry> entries_;
  std::vector<torch::nn::Module*> modules_;
  std::vector<const void*> schedulers_;
  kept_gradients* gradients_ = nullptr; ///< One of the entries.
  std::set<std::string> names_;
  std::vector<named_tensor> state_dict_;
  std::vector<at::Tensor> buffers_;
  std::vector<at::Tensor> parameters_;
  tensor_map remembered_;
  bool remembers_whole_ = true;
  std::vector<at::Tensor> updated_; ///< All that is left out otherwise, but for the optimizers.
};

} // namespace troupe
