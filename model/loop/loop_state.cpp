#include "model/loop/loop_state.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/data/sample_order.hpp"
#include "model/loop/kept_scheduler.hpp"
#include "model/train/identity.hpp"

#include <ATen/ATen.h>
#include <torch/nn/module.h>

#include <bit>
#include <unordered_set>

namespace troupe {
namespace {

/// Unlike processors round an update differently. A gradient that was not averaged does far more.
constexpr double drift_tolerance = 1e-5;

/// What members compare of one kept item.
struct signature {
  double sum = 0;
  double norm = 0;
  bool rounds = false;
};

signature signature_of(kept_item& item) {
  tensor_map tensors;
  item.collect(tensors);
  signature result;
  for (const auto& [key, tensor] : tensors) {
    result.sum += mixed_sum(tensor);
    result.norm = std::hypot(result.norm, tensor.to_dense().to(at::kDouble).norm().item<double>());
    result.rounds = result.rounds || tensor.is_floating_point();
  }
  return result;
}

} // namespace

void loop_state::add_module(torch::nn::Module& module, const std::string& prefix) {
  module.to(device_);
  modules_.push_back(&module);
  std::vector<named_tensor> tensors;
  const auto enroll = [&](const std::string& name, const at::Tensor& tensor) {
    auto full_name = prefix.empty() ? name : prefix + "." + name;
    if (!names_.insert("model." + full_name).second)
      throw input_error("two wrapped modules have a tensor called " + in_quotes(full_name) +
                        "; give each module a prefix of its own");
    tensors.push_back({std::move(full_name), tensor});
  };
  for (const auto& item : module.named_parameters())
    if (item.value().defined())
      enroll(item.key(), updated_.emplace_back(item.value()));
  const auto parameters = std::ssize(tensors);
  for (const auto& item : module.named_buffers()) {
    if (!item.value().defined())
      continue;
    enroll(item.key(), item.value());
    buffers_.push_back(item.value());
  }
  state_dict_.insert(state_dict_.end(), tensors.begin(), tensors.end());
  entries_.push_back(
      {prefix.empty() ? "the module" : "the module " + in_quotes(prefix), keep_module(tensors)});
  entries_.back().buffers = keep_module({tensors.begin() + parameters, tensors.end()});
}

void loop_state::add_optimizer(const std::string& name, torch::optim::Optimizer& optimizer) {
  add(name, keep_optimizer(name, optimizer), kept_as::replicated);
  entries_.back().optimizer = &optimizer;
}

void loop_state::add_scheduler(const std::string& name, torch::optim::LRScheduler& scheduler) {
  add(name, keep_scheduler(name, scheduler), kept_as::replicated);
  schedulers_.push_back(&scheduler);
}

void loop_state::add(const std::string& name, std::unique_ptr<kept_item> item, kept_as whose) {
  if (name.empty() || name.find('.') != std::string::npos || printable(name) != name)
    throw input_error("cannot keep anything as " + in_quotes(name) +
                      ": a name is printable text with no dot in it");
  if (!names_.insert(key_of_kept(name)).second)
    throw input_error("two things are kept as " + in_quotes(name));
  entries_.push_back({"the kept " + in_quotes(name), std::move(item), whose});
}

void loop_state::seal() {
  for (const auto& each : entries_)
    each.item->seal();
  std::unordered_set<const void*> known;
  for (const auto& each : entries_)
    if (each.whose == kept_as::replicated)
      for (auto& tensor : each.item->parameters())
        if (known.insert(tensor.unsafeGetTensorImpl()).second)
          parameters_.push_back(std::move(tensor));
  for (const auto& each : entries_)
    if (!each.buffers)
      std::ranges::copy(each.item->parameters(), std::back_inserter(updated_));
  for (const auto& each : entries_) {
    if (each.optimizer == nullptr)
      continue;
    for (const auto& tensor : parameters_in(*each.optimizer))
      if (!known.contains(tensor.unsafeGetTensorImpl()))
        throw input_error(c10::str(each.title, " updates a tensor of the shape ", tensor.sizes(),
                                   " that is not replicated; wrap its module, or keep it"));
  }
  auto gradients = std::make_unique<kept_gradients>(parameters_);
  gradients_ = gradients.get();
  entries_.push_back({"the set of frozen parameters, or a gradient,", std::move(gradients)});
}

bool loop_state::keeps(const torch::optim::Optimizer& optimizer) const {
  return std::ranges::count(entries_, &optimizer, &entry::optimizer) > 0;
}

bool loop_state::keeps(const at::Tensor& tensor) const {
  const auto is_it = [&](const at::Tensor& each) { return each.is_same(tensor); };
  return std::ranges::any_of(updated_, is_it) || std::ranges::any_of(parameters_, is_it);
}

std::string loop_state::describe() const {
  std::string lines;
  for (const auto& each : entries_)
    if (each.whose == kept_as::replicated)
      lines += each.item->describe();
  return lines;
}

std::vector<at::Tensor> loop_state::trainable() const {
  auto tensors = parameters_;
  std::erase_if(tensors, [](const at::Tensor& tensor) { return !tensor.requires_grad(); });
  return tensors;
}

kept_item* loop_state::remembered_of(const entry& each) const {
  if (remembers_whole_)
    return each.item.get();
  if (each.buffers)
    return each.buffers.get();
  return each.optimizer == nullptr && each.item->parameters().empty() ? each.item.get() : nullptr;
}

void loop_state::remember(bool whole) {
  remembers_whole_ = whole;
  const at::NoGradGuard no_grad;
  tensor_map live;
  for (const auto& each : entries_)
    if (auto* item = remembered_of(each))
      item->collect(live);
  std::erase_if(remembered_, [&](const auto& item) { return !live.contains(item.first); });
  for (const auto& [key, tensor] : live)
    assign_tensor(remembered_[key], tensor, tensor.device());
}

void loop_state::restore() {
  const at::NoGradGuard no_grad;
  drop_gradients();
  for (const auto& each : entries_)
    if (auto* item = remembered_of(each))
      item->adopt(remembered_);
}

void loop_state::drop_gradients() const {
  for (const auto* tensors : {&parameters_, &updated_})
    for (const auto& tensor : *tensors)
      tensor.mutable_grad().reset();
}

int64_t loop_state::hash_of_rates(int64_t step) const {
  auto hash = static_cast<uint64_t>(step);
  for (const auto& each : entries_)
    for (const auto rate :
         each.optimizer != nullptr ? rates_of(*each.optimizer) : std::vector<double>())
      hash = mix_seed({hash, std::bit_cast<uint32_t>(static_cast<float>(rate))});
  constexpr uint64_t whole_floats = 1U << 24U;
  return static_cast<int64_t>(hash % (whole_floats / max_workers));
}

std::vector<double> loop_state::update_marks() const {
  std::vector<double> marks;
  marks.reserve(updated_.size());
  for (const auto& tensor : updated_)
    marks.push_back(static_cast<double>(tensor._version()));
  for (const auto& each : entries_)
    if (each.optimizer != nullptr)
      std::ranges::copy(rates_of(*each.optimizer), std::back_inserter(marks));
  return marks;
}

std::vector<named_tensor> loop_state::replicated() const {
  tensor_map live;
  for (const auto& each : entries_)
    if (each.whose == kept_as::replicated)
      each.item->collect(live);
  std::vector<named_tensor> tensors;
  tensors.reserve(live.size());
  for (const auto& [key, tensor] : live)
    tensors.push_back({key, tensor.to_dense()});
  return tensors;
}

void loop_state::adopt(const tensor_map& from) {
  remember();
  const at::NoGradGuard no_grad;
  try {
    for (const auto& each : entries_)
      if (each.whose == kept_as::replicated)
        each.item->adopt(from);
  } catch (...) {
    restore();
    throw;
  }
}

void loop_state::require_level(collectives& world, int64_t step) const {
  if (world.size() == 1)
    return;
  const at::NoGradGuard no_grad;
  std::vector<signature> own;
  std::vector<double> numbers;
  for (const auto& each : entries_) {
    // An optimizer's drift shows in its parameters, and its archive holds addresses.
    const bool compared = each.whose == kept_as::replicated && each.optimizer == nullptr;
    own.push_back(compared ? signature_of(*each.item) : signature());
    numbers.insert(numbers.end(), {own.back().sum, -own.back().sum, own.back().norm});
  }
  const auto most = at::tensor(numbers, at::kDouble).view({std::ssize(entries_), 3});
  world.all_reduce(most, reduce_op::max);
  const auto rows = most.accessor<double, 2>();
  for (int64_t index = 0; index < rows.size(0); ++index) {
    const auto spread = rows[index][0] + rows[index][1];
    if (spread > rows[index][2] * (own[index].rounds ? drift_tolerance : 1e-12))
      throw training_error(
          c10::str(entries_[index].title, " differs between the workers after step ", step,
                   "; call average_gradients before each update, keep all that an update depends "
                   "on (such as its optimizer), change replicated state only by what all "
                   "workers agree on, or keep it as kept_as::own"));
  }
}

} // namespace troupe
