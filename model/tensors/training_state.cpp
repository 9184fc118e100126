#include "model/tensors/training_state.hpp"

#include "base/errors.hpp"
#include "model/exchange/dealing.hpp"
#include "model/tensors/runtime.hpp"

#include <ATen/ATen.h>
#include <torch/nn/module.h>

#include <ranges>
#include <unordered_map>
#include <unordered_set>

namespace troupe {
namespace {

// Kernels may round differently on unaligned data, and in the scalar loop that ends a vector one.
constexpr int64_t line_bytes = 64;

int64_t padded_bytes(const at::Tensor& tensor) {
  return (tensor.numel() * tensor.element_size() + line_bytes - 1) / line_bytes * line_bytes;
}

/// PyTorch's names for what the optimizer keeps of each element.
std::vector<std::string> names_of_moments(const optimizer_settings& optimizer) {
  if (optimizer.name == optimizer_kind::adamw)
    return {"exp_avg", "exp_avg_sq"};
  if (optimizer.momentum != 0)
    return {"momentum_buffer"};
  return {};
}

} // namespace

std::vector<named_tensor> state_dict_of(const torch::nn::Module& module) {
  std::vector<named_tensor> all;
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()})
    for (const auto& item : tensors)
      if (item.value().defined())
        all.push_back({item.key(), item.value()});
  return all;
}

bool has_batch_norm(const std::vector<named_tensor>& state_dict) {
  return std::ranges::any_of(
      state_dict, [](const named_tensor& item) { return item.name.ends_with("running_var"); });
}

parameter_layout lay_out_parameters(const std::vector<named_tensor>& parameters,
                                    const std::set<std::string>& of_part, bool widens) {
  parameter_layout layout;
  auto& [groups, slots] = layout;
  // The last group's exchange also carries the loss, so it is common to all and of the widest type.
  for (const bool own : {true, false}) {
    for (const auto type : {at::kBFloat16, at::kHalf, at::kFloat, at::kDouble}) {
      int64_t size = 0;
      const auto first = slots.size();
      for (const auto& [name, tensor] : std::views::reverse(parameters)) {
        const auto given = tensor.scalar_type();
        if ((widens ? c10::promoteTypes(given, at::kFloat) : given) != type ||
            of_part.contains(name) != own)
          continue;
        const auto end = size + padded_bytes(tensor) / tensor.element_size();
        slots.push_back({name, tensor, groups.size(), size, end});
        size = end;
      }
      if (slots.size() > first)
        groups.push_back({.type = type, .size = size, .of_part = own});
    }
  }
  if (groups.empty() || groups.back().of_part ||
      c10::elementSize(groups.back().type) < sizeof(float))
    groups.push_back({.type = at::kFloat});
  return layout;
}

training_state::training_state(const torch::nn::Module& module, const optimizer_settings& optimizer,
                               at::Device device, const std::set<std::string>& of_part, bool sliced)
    : moment_names_(names_of_moments(optimizer)), sliced_(sliced) {
  const at::NoGradGuard no_grad;
  enroll(module);
  std::vector<named_tensor> trainable;
  for (const auto& bound : parameters_)
    if (bound.trainable)
      trainable.push_back({bound.name, bound.tensor});
  layout_ = lay_out_parameters(trainable, of_part, false);
  if (slots().empty())
    throw input_error("the model has nothing to train; register a parameter that needs a gradient");
  allocate(device);
  for (auto* bindings : {&parameters_, &buffers_}) {
    for (auto& bound : *bindings) {
      bound.home.copy_(bound.tensor);
      bound.tensor.set_data(bound.home);
      bound.tensor.mutable_grad().reset();
      bound.version = bound.tensor._version();
    }
  }
  counters.updates.resize(layout_.slots.size());
}

void training_state::enroll(const torch::nn::Module& module) {
  std::unordered_set<const void*> seen;
  std::unordered_map<const void*, std::string> owners;
  const auto add = [&](const std::string& name, const at::Tensor& tensor, bool parameter) {
    if (!tensor.defined())
      return;
    state_dict_.push_back({name, tensor});
    if (!seen.insert(tensor.unsafeGetTensorImpl()).second)
      return;
    if (tensor.layout() != at::kStrided || tensor.is_complex() || tensor.is_quantized())
      throw input_error("the model's " + name +
                        " is sparse, complex or quantized; only dense real tensors are supported");
    // Moving such tensors into the block would silently untie them.
    if (parameter && tensor.numel() > 0 && !owners.emplace(tensor.data_ptr(), name).second)
      throw input_error("the model's " + name + " and " + owners[tensor.data_ptr()] +
                        " are two tensors on one memory; to tie them, register one tensor twice");
    (parameter ? parameters_ : buffers_)
        .push_back({.name = name, .tensor = tensor, .trainable = tensor.requires_grad()});
  };
  for (const auto& item : module.named_parameters())
    add(item.key(), item.value(), true);
  for (const auto& item : module.named_buffers())
    add(item.key(), item.value(), false);
}

void training_state::allocate(at::Device device) {
  const auto copies = 1 + (sliced_ ? 0 : std::ssize(moment_names_));
  int64_t total = 0;
  for (const auto& bound : parameters_)
    total += padded_bytes(bound.tensor) * (bound.trainable ? copies : 1);
  for (const auto& bound : buffers_)
    total += padded_bytes(bound.tensor);
  block_ = flat_zeros(total, at::kByte, device);

  int64_t taken = 0;
  const auto take = [&](int64_t bytes, at::ScalarType type) {
    return block_.narrow(0, std::exchange(taken, taken + bytes), bytes).view(type);
  };
  const auto take_like = [&](const at::Tensor& tensor) {
    return take(padded_bytes(tensor), tensor.scalar_type())
        .narrow(0, 0, tensor.numel())
        .view(tensor.sizes());
  };
  for (auto& group : layout_.groups) {
    const auto bytes = group.size * static_cast<int64_t>(c10::elementSize(group.type));
    group.values = take(bytes, group.type);
    if (sliced_)
      continue;
    auto& all = group.stretches[0] = {0, group.size};
    while (all.moments.size() < moment_names_.size())
      all.moments.push_back(take(bytes, group.type));
  }
  untrained_bytes_ = block_.slice(0, taken);
  std::unordered_map<std::string, at::Tensor> homes;
  for (const auto& slot : layout_.slots)
    homes[slot.name] = slot.in(layout_.groups[slot.group].values);
  for (auto& bound : parameters_)
    bound.home = bound.trainable ? homes.at(bound.name) : take_like(bound.tensor);
  buffer_bytes_ = block_.slice(0, taken);
  saved_buffers_ = at::empty_like(buffer_bytes_);
  for (auto& bound : buffers_)
    bound.home = take_like(bound.tensor);
}

std::vector<named_tensor> training_state::contents() const {
  std::vector<named_tensor> all;
  for (const auto* bindings : {&parameters_, &buffers_})
    for (const auto& bound : *bindings)
      all.push_back({"model." + bound.name, bound.home});
  for (size_t moment = 0; moment < moment_names_.size(); ++moment)
    for (const auto& slot : layout_.slots)
      all.push_back(
          {"optimizer." + moment_names_[moment] + "." + slot.name,
           sliced_ ? slot.tensor : slot.in(groups()[slot.group].stretches.at(0).moments[moment])});
  return all;
}

std::vector<named_tensor> training_state::rows(bool with_moments) const {
  std::vector<named_tensor> all{{"untrained", untrained_bytes_}};
  for (size_t index = 0; index < groups().size(); ++index) {
    const auto& group = groups()[index];
    const auto number = " " + std::to_string(index);
    all.push_back({"values" + number, group.values});
    for (size_t moment = 0; with_moments && !sliced_ && moment < moment_names_.size(); ++moment)
      all.push_back({moment_names_[moment] + number, group.stretches.at(0).moments[moment]});
  }
  return all;
}

slice_list training_state::slices() const {
  const auto numbers = std::views::keys(groups().front().stretches);
  return {numbers.begin(), numbers.end()};
}

std::vector<moment_stretch> training_state::make_slice(int slice) const {
  std::vector<moment_stretch> stretches;
  for (const auto& group : groups()) {
    auto& [begin, end, moments] =
        stretches.emplace_back(slice_start(group.size, slice), slice_start(group.size, slice + 1));
    while (moments.size() < moment_names_.size())
      moments.push_back(flat_zeros(end - begin, group.type, block_.device()));
  }
  return stretches;
}

void training_state::add_slice(int slice, std::vector<moment_stretch> stretches) {
  for (size_t group = 0; group < stretches.size(); ++group)
    layout_.groups[group].stretches[slice] = std::move(stretches[group]);
}

void training_state::keep_slices(const slice_list& kept) {
  for (auto& group : layout_.groups)
    std::erase_if(group.stretches,
                  [&](const auto& each) { return !std::ranges::binary_search(kept, each.first); });
}

std::map<std::string, std::vector<tensor_piece>>
training_state::pieces_in(const slice_list& slices) const {
  std::map<std::string, std::vector<tensor_piece>> pieces;
  for (const auto& slot : slots()) {
    const auto& group = groups()[slot.group];
    std::vector of_slot{&pieces["model." + slot.name]};
    for (const auto& moment : moment_names_)
      of_slot.push_back(&pieces["optimizer." + moment + "." + slot.name]);
    for (const auto slice : slices) {
      const auto& held = group.stretches.at(slice);
      const auto begin = std::max(held.begin, slot.begin);
      const auto end = std::min(held.end, slot.begin + slot.tensor.numel());
      if (begin >= end)
        continue;
      of_slot[0]->push_back({begin - slot.begin, group.values.slice(0, begin, end)});
      for (size_t moment = 0; moment < held.moments.size(); ++moment)
        of_slot[moment + 1]->push_back(
            {begin - slot.begin, held.moments[moment].narrow(0, begin - held.begin, end - begin)});
    }
  }
  return pieces;
}

std::string training_state::frozen_slots() const {
  std::string lines;
  for (const auto& slot : layout_.slots)
    if (!slot.tensor.requires_grad())
      lines += slot.name + "\n";
  return lines;
}

void training_state::freeze(const std::string& slots) const {
  const auto lines = "\n" + slots;
  for (const auto& slot : layout_.slots)
    slot.tensor.requires_grad_(lines.find("\n" + slot.name + "\n") == std::string::npos);
}

bool training_state::has(const at::Tensor& tensor) const {
  return std::ranges::any_of(state_dict_,
                             [&](const named_tensor& each) { return each.tensor.is_same(tensor); });
}

void training_state::save_buffers() {
  if (!buffers_.empty())
    saved_buffers_.copy_(buffer_bytes_);
}

void training_state::restore_buffers() {
  if (buffers_.empty())
    return;
  buffer_bytes_.copy_(saved_buffers_);
  for (const auto& bound : buffers_)
    if (bound.tensor.const_data_ptr() != bound.home.const_data_ptr())
      bound.tensor.set_data(bound.home);
}

void training_state::audit() {
  for (const auto& bound : parameters_) {
    if (bound.tensor._version() != bound.version ||
        bound.tensor.const_data_ptr() != bound.home.const_data_ptr())
      throw std::runtime_error("the model changed its parameter " + bound.name +
                               ", which only the optimizer may do; keep such state in a buffer");
    if (const auto& gradient = bound.tensor.grad();
        gradient.defined() && gradient.any().item<bool>())
      throw training_error("the model has called backward, whose gradient for " + bound.name +
                           " would be lost; add that loss to the one that it returns, or use "
                           "torch::autograd::grad");
    if (!bound.trainable && bound.tensor.requires_grad())
      throw std::runtime_error("the model unfroze its parameter " + bound.name +
                               "; build it unfrozen, and freeze it for the steps that need that");
  }
  for (const auto& bound : buffers_) {
    if (bound.tensor.sizes() != bound.home.sizes() || bound.tensor.dtype() != bound.home.dtype())
      throw std::runtime_error("the model changed the shape or type of its buffer " + bound.name);
    if (bound.tensor.const_data_ptr() != bound.home.const_data_ptr()) {
      bound.home.copy_(bound.tensor.detach());
      bound.tensor.set_data(bound.home);
    }
  }
}

} // namespace troupe
