#include "model/loop/kept_gradients.hpp"

#include <ATen/ATen.h>
#include <c10/util/hash.h>

#include <unordered_set>

namespace troupe {
namespace {

constexpr const char* frozen_key = "frozen";

std::string key_of_gradient(size_t index) {
  return "gradient." + std::to_string(index);
}

/// It changes with an update. libtorch's SGD leaves the version as it was, so a few values count
/// too. An update that is missed only keeps a gradient that nobody needs.
size_t value_mark(const at::Tensor& parameter) {
  constexpr size_t most_samples = 64;
  auto mark = static_cast<size_t>(parameter._version());
  if (!parameter.is_cpu() || !parameter.is_contiguous())
    return mark;
  const auto* bytes = static_cast<const uint8_t*>(parameter.const_data_ptr());
  const auto count = static_cast<size_t>(parameter.numel());
  for (size_t at = 0; at < count; at += count / most_samples + 1)
    mark = c10::hash_combine(mark,
                             std::hash<std::string_view>()(
                                 {reinterpret_cast<const char*>(bytes) + at * parameter.itemsize(),
                                  parameter.itemsize()}));
  return mark;
}

} // namespace

kept_gradients::kept_gradients(const std::vector<at::Tensor>& parameters) {
  for (const auto& each : parameters)
    marks_.push_back({.parameter = each});
}

void kept_gradients::mark::renew() {
  value = value_mark(parameter);
  gradient = parameter.grad();
  gradient_version = gradient.defined() ? gradient._version() : 0;
}

void kept_gradients::collect(tensor_map& into) {
  std::vector<int64_t> frozen;
  for (size_t index = 0; index < marks_.size(); ++index) {
    const auto& parameter = marks_[index].parameter;
    frozen.push_back(parameter.requires_grad() ? 0 : 1);
    if (marks_[index].pending && parameter.grad().defined())
      into[key_of_gradient(index)] = parameter.grad();
  }
  into[frozen_key] = at::tensor(frozen, at::kLong);
}

void kept_gradients::adopt(const tensor_map& from) {
  const auto frozen = from.find(frozen_key);
  const bool tells = frozen != from.end() && frozen->second.numel() == std::ssize(marks_);
  for (size_t index = 0; index < marks_.size(); ++index) {
    auto& each = marks_[index];
    if (tells && each.parameter.is_leaf())
      each.parameter.requires_grad_(frozen->second.const_data_ptr<int64_t>()[index] == 0);
    const auto gradient = from.find(key_of_gradient(index));
    each.pending = gradient != from.end();
    each.parameter.mutable_grad().reset();
    if (each.pending)
      assign_tensor(each.parameter.mutable_grad(), gradient->second, each.parameter.device());
  }
}

void kept_gradients::begin_step() {
  for (auto& each : marks_) {
    each.averaged = false;
    each.renew();
  }
}

void kept_gradients::note_averaged(const std::vector<at::Tensor>& parameters) {
  std::unordered_set<const void*> averaged;
  for (const auto& each : parameters)
    averaged.insert(each.unsafeGetTensorImpl());
  for (auto& each : marks_) {
    if (averaged.contains(each.parameter.unsafeGetTensorImpl())) {
      each.averaged = true;
      each.renew();
    }
  }
}

std::vector<kept_gradients::verdict> kept_gradients::judge() const {
  std::vector<verdict> verdicts;
  for (const auto& each : marks_) {
    const auto& gradient = each.parameter.grad();
    const bool same = gradient.is_same(each.gradient);
    const bool untouched =
        same && (!gradient.defined() || gradient._version() == each.gradient_version);
    // After an update, only a gradient that has begun anew since the averaging is of use.
    const bool pending = value_mark(each.parameter) != each.value
                             ? each.averaged && !same
                             : each.pending || each.averaged || !untouched;
    verdicts.push_back(!gradient.defined() || !pending ? verdict::spent
                       : untouched                     ? verdict::level
                                                       : verdict::to_average);
  }
  return verdicts;
}

std::vector<at::Tensor> kept_gradients::settle(const std::vector<verdict>& agreed) {
  std::vector<at::Tensor> unlike;
  for (size_t index = 0; index < marks_.size(); ++index) {
    auto& each = marks_[index];
    each.pending = agreed[index] != verdict::spent;
    each.gradient.reset();
    if (agreed[index] == verdict::to_average)
      unlike.push_back(each.parameter);
  }
  return unlike;
}

} // namespace troupe
