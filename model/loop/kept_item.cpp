#include "model/loop/kept_item.hpp"

#include "base/text.hpp"
#include "model/train/identity.hpp"

#include <ATen/ATen.h>

#include <unordered_set>

namespace troupe {
namespace {

std::string kept_line(const std::string& name, const std::string& kind) {
  return identity_line("the kept " + name, kind);
}

class kept_module final : public kept_item {
public:
  explicit kept_module(std::vector<named_tensor> state_dict) : state_dict_(std::move(state_dict)) {
    std::unordered_set<const void*> seen;
    for (const auto& [name, tensor] : state_dict_)
      if (seen.insert(tensor.unsafeGetTensorImpl()).second)
        distinct_.push_back({"model." + name, tensor});
  }

  void collect(tensor_map& into) override {
    for (const auto& [key, tensor] : distinct_)
      into[key] = tensor;
  }

  void adopt(const tensor_map& from) override {
    for (const auto& [key, tensor] : distinct_) {
      const auto& value = kept_tensor(from, key);
      if (value.sizes() == tensor.sizes())
        tensor.copy_(value);
      else // A buffer may grow.
        tensor.set_data(value.to(tensor.options(), /*non_blocking=*/false, /*copy=*/true));
    }
  }

  std::string describe() const override { return describe_tensors(state_dict_); }

  std::vector<at::Tensor> parameters() const override {
    std::vector<at::Tensor> all;
    all.reserve(distinct_.size());
    for (const auto& item : distinct_)
      all.push_back(item.tensor);
    return all;
  }

private:
  std::vector<named_tensor> state_dict_;
  std::vector<named_tensor> distinct_;
};

/// A step may change the tensor in place, so that all who share its memory see that, or point the
/// variable at other memory, which is not ours to write to. `adopt` does whichever was done.
class kept_variable final : public kept_item {
public:
  kept_variable(std::string name, at::Tensor& variable, at::Device device)
      : name_(std::move(name)), variable_(variable), device_(device) {}

  void seal() override { first_ = variable_; }

  void collect(tensor_map& into) override {
    if (variable_.defined())
      into[key_of_kept(name_)] = variable_;
    if (first_.defined() && !variable_.is_same(first_))
      into[replaced_key()] = at::empty({0}, at::kBool);
  }

  void adopt(const tensor_map& from) override {
    const auto device = variable_.defined() ? variable_.device() : device_;
    variable_ = from.contains(replaced_key()) ? at::Tensor() : first_;
    if (const auto found = from.find(key_of_kept(name_)); found != from.end())
      assign_tensor(variable_, found->second, variable_.defined() ? variable_.device() : device);
  }

  std::string describe() const override {
    return kept_line(name_,
                     is_parameter() ? c10::str("a parameter of ", variable_.sizes()) : "a tensor");
  }

  std::vector<at::Tensor> parameters() const override {
    return is_parameter() ? std::vector{variable_} : std::vector<at::Tensor>();
  }

private:
  std::string replaced_key() const { return key_of_kept(name_) + ".replaced"; }

  bool is_parameter() const {
    return variable_.defined() && variable_.requires_grad() && variable_.is_leaf();
  }

  std::string name_;
  at::Tensor& variable_;
  at::Tensor first_; ///< What the variable held when the loop began to run.
  at::Device device_;
};

template <class Number>
class kept_number final : public kept_item {
public:
  kept_number(std::string name, Number& number) : name_(std::move(name)), number_(number) {}

  void collect(tensor_map& into) override {
    into[key_of_kept(name_)] = at::from_blob(&number_, {}, c10::CppTypeToScalarType<Number>::value);
  }

  void adopt(const tensor_map& from) override {
    number_ = kept_tensor(from, key_of_kept(name_)).template item<Number>();
  }

  std::string describe() const override {
    return kept_line(name_, std::is_integral_v<Number> ? "a whole number" : "a real number");
  }

private:
  std::string name_;
  Number& number_;
};

class kept_custom final : public kept_item {
public:
  kept_custom(std::string name, custom_state state)
      : name_(std::move(name)), prefix_(key_of_kept(name_) + "."), state_(std::move(state)) {}

  void collect(tensor_map& into) override {
    for (const auto& [part, tensor] : state_.save())
      if (tensor.defined())
        into[prefix_ + part] = tensor;
  }

  void adopt(const tensor_map& from) override {
    tensor_map parts;
    for (auto at = from.lower_bound(prefix_); at != from.end() && at->first.starts_with(prefix_);
         ++at)
      parts[at->first.substr(prefix_.size())] = at->second;
    state_.load(parts);
  }

  std::string describe() const override { return kept_line(name_, "custom state"); }

private:
  std::string name_;
  std::string prefix_;
  custom_state state_;
};

} // namespace

const at::Tensor& kept_tensor(const tensor_map& from, const std::string& key) {
  const auto found = from.find(key);
  if (found == from.end())
    throw input_error("the saved state is damaged: it has no " + printable(key));
  return found->second;
}

void assign_tensor(at::Tensor& target, const at::Tensor& value, at::Device device) {
  if (target.defined() && target.sizes() == value.sizes() && target.dtype() == value.dtype() &&
      target.device() == device && target.layout() == value.layout() &&
      (target.is_sparse() || target.is_non_overlapping_and_dense()))
    target.copy_(value);
  else
    target = value.detach().to(device, value.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
}

std::unique_ptr<kept_item> keep_module(std::vector<named_tensor> state_dict) {
  return std::make_unique<kept_module>(std::move(state_dict));
}

std::unique_ptr<kept_item> keep_tensor(const std::string& name, at::Tensor& tensor,
                                       at::Device device) {
  return std::make_unique<kept_variable>(name, tensor, device);
}

std::unique_ptr<kept_item> keep_number(const std::string& name, int64_t& number) {
  return std::make_unique<kept_number<int64_t>>(name, number);
}

std::unique_ptr<kept_item> keep_number(const std::string& name, double& number) {
  return std::make_unique<kept_number<double>>(name, number);
}

std::unique_ptr<kept_item> keep_custom(const std::string& name, custom_state state) {
  if (!state.save || !state.load)
    throw input_error("the kept " + in_quotes(name) + " needs both a save and a load function");
  return std::make_unique<kept_custom>(name, std::move(state));
}

} // namespace troupe
