#include "model/train/optimizer.hpp"

#include <ATen/ATen.h>

namespace troupe {
namespace {

/// The most elements of one tensor in a fused update. CUDA's SGD has counted them in 32 bits.
constexpr int64_t longest_update_run = int64_t{1} << 30;

/// Neighbouring parameters that have had equally many updates, and so can be one tensor.
struct update_run {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t updates = 0; ///< This step's included.
};

std::vector<update_run> count_updates(training_state& state, size_t group,
                                      const std::vector<bool>& used) {
  std::vector<update_run> runs;
  for (size_t index = 0; index < used.size(); ++index) {
    const auto& slot = state.slots()[index];
    if (slot.group != group || !used[index])
      continue;
    const auto updates = ++state.counters.updates[index];
    for (auto next = slot.begin; next < slot.end; next = runs.back().end) {
      if (runs.empty() || runs.back().end != next || runs.back().updates != updates ||
          next - runs.back().begin == longest_update_run)
        runs.push_back({next, next, updates});
      runs.back().end = std::min(slot.end, runs.back().begin + longest_update_run);
    }
  }
  return runs;
}

/// The tensors of one fused update: the parts of the runs whose moments are held here.
struct update_lists {
  std::vector<at::Tensor> values;
  std::vector<at::Tensor> gradients;
  std::array<std::vector<at::Tensor>, 2> moments;
  std::vector<int64_t> updates;
};

update_lists lists_for(const parameter_group& group, const at::Tensor& gradient,
                       const std::vector<update_run>& runs) {
  const auto cut = [](const at::Tensor& flat, int64_t begin, int64_t end) {
    return end - begin == flat.numel() ? flat : flat.slice(0, begin, end);
  };
  update_lists lists;
  for (const auto& [slice, held] : group.stretches) {
    for (const auto& run : runs) {
      const auto begin = std::max(run.begin, held.begin);
      const auto end = std::min(run.end, held.end);
      if (begin >= end)
        continue;
      lists.values.push_back(cut(group.values, begin, end));
      lists.gradients.push_back(cut(gradient, begin, end));
      for (size_t moment = 0; moment < held.moments.size(); ++moment)
        lists.moments.at(moment).push_back(
            cut(held.moments[moment], begin - held.begin, end - held.begin));
      lists.updates.push_back(run.updates);
    }
  }
  return lists;
}

void update_all(const update_lists& lists, const optimizer_settings& settings, double rate) {
  if (settings.name == optimizer_kind::sgd) {
    // A velocity that starts at zero makes the first step like any other.
    at::_fused_sgd_(lists.values, lists.gradients, lists.moments[0],
                    settings.weight_decay.value_or(0), settings.momentum, rate, /*dampening=*/0,
                    /*nesterov=*/false, /*maximize=*/false, /*is_first_step=*/false);
    return;
  }
  std::vector<at::Tensor> updates;
  updates.reserve(lists.updates.size());
  for (size_t index = 0; index < lists.updates.size(); ++index)
    updates.push_back(
        index > 0 && lists.updates[index] == lists.updates[index - 1]
            ? updates.back()
            : at::scalar_tensor(lists.updates[index], lists.values[0].options().dtype(at::kFloat)));
  at::_fused_adamw_(lists.values, lists.gradients, lists.moments[0], lists.moments[1], {}, updates,
                    rate, settings.beta1, settings.beta2, settings.weight_decay.value_or(0.01),
                    settings.eps, /*amsgrad=*/false, /*maximize=*/false);
}

} // namespace

void apply_update(training_state& state, const std::vector<at::Tensor>& gradients,
                  const reduced_step& reduced, const optimizer_settings& settings, double rate) {
  // The small term is that of PyTorch's clip_grad_norm_.
  const double shrink = settings.clip > 0 ? settings.clip / (reduced.gradient_norm + 1e-6) : 1;
  for (size_t group = 0; group < gradients.size(); ++group) {
    const auto lists = lists_for(state.groups()[group], gradients[group],
                                 count_updates(state, group, reduced.used));
    if (lists.values.empty())
      continue;
    if (shrink < 1)
      for (const auto& gradient : lists.gradients)
        gradient.mul_(shrink);
    update_all(lists, settings, rate);
  }
}

} // namespace troupe
