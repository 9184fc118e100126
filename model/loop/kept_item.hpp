#pragma once

#include "model/tensors/training_state.hpp"
#include "troupe/loop.hpp"

#include <memory>

namespace troupe {

/// One thing that a loop keeps, seen as named tensors.
class kept_item {
public:
  virtual ~kept_item() = default;

  /// Called once, when the loop begins to run.
  virtual void seal() {}

  /// Adds its tensors, which may be the live ones.
  virtual void collect(tensor_map& into) = 0;

  /// Takes copies of what `collect` once added, here or on another worker.
  virtual void adopt(const tensor_map& from) = 0;

  /// Its lines of the job's identity.
  virtual std::string describe() const = 0;

  /// Its tensors that may have gradients.
  virtual std::vector<at::Tensor> parameters() const { return {}; }
};

/// `state_dict` is a module's.
std::unique_ptr<kept_item> keep_module(std::vector<named_tensor> state_dict);
std::unique_ptr<kept_item> keep_optimizer(const std::string& name,
                                          torch::optim::Optimizer& optimizer);
/// `device` is for a tensor that arrives while the variable holds none.
std::unique_ptr<kept_item> keep_tensor(const std::string& name, at::Tensor& tensor,
                                       at::Device device);
std::unique_ptr<kept_item> keep_number(const std::string& name, int64_t& number);
std::unique_ptr<kept_item> keep_number(const std::string& name, double& number);
std::unique_ptr<kept_item> keep_custom(const std::string& name, custom_state state);

/// The name of the tensor that stands for the kept `name`, or the start of the names if several do.
inline std::string key_of_kept(const std::string& name) {
  return "state." + name;
}

/// Those of all its groups.
std::vector<at::Tensor> parameters_in(const torch::optim::Optimizer& optimizer);

/// The learning rate of each of its groups.
std::vector<double> rates_of(const torch::optim::Optimizer& optimizer);

/// Throws `input_error` if the tensor is missing.
const at::Tensor& kept_tensor(const tensor_map& from, const std::string& key);

/// Makes `target` equal to `value`: in place if it can, else with a copy on `device`.
void assign_tensor(at::Tensor& target, const at::Tensor& value, at::Device device);

} // namespace troupe
