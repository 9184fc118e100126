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

void update_group(const parameter_group& group, const at::Tensor& gradient,
                  const std::vector<update_run>& runs, const optimizer_settings& settings,
                  double rate) {
  const auto cut = [&](const at::Tensor& flat) {
    std::vector<at::Tensor> pieces;
    pieces.reserve(runs.size());
    for (const auto& run : runs)
      pieces.push_back(run.end - run.begin == group.size ? flat
                                                         : flat.slice(0, run.begin, run.end));
    return pieces;
  };
  if (settings.name == optimizer_kind::sgd) {
    // A velocity that starts at zero makes the first step like any other.
    const auto velocity = group.moments.empty() ? std::vector<at::Tensor>() : cut(group.moments[0]);
    at::_fused_sgd_(cut(group.values), cut(gradient), velocity, settings.weight_decay.value_or(0),
                    settings.momentum, rate, /*dampening=*/0, /*nesterov=*/false,
                    /*maximize=*/false, /*is_first_step=*/false);
    return;
  }
  std::vector<at::Tensor> updates;
  updates.reserve(runs.size());
  for (const auto& run : runs)
    updates.push_back(at::scalar_tensor(run.updates, gradient.options().dtype(at::kFloat)));
  at::_fused_adamw_(cut(group.values), cut(gradient), cut(group.moments[0]), cut(group.moments[1]),
                    {}, updates, rate, settings.beta1, settings.beta2,
                    settings.weight_decay.value_or(0.01), settings.eps, /*amsgrad=*/false,
                    /*maximize=*/false);
}

} // namespace

void apply_update(training_state& state, const std::vector<at::Tensor>& gradients,
                  const reduced_step& reduced, const optimizer_settings& settings, double rate) {
  // The small term is that of PyTorch's clip_grad_norm_.
  const double shrink = settings.clip > 0 ? settings.clip / (reduced.gradient_norm + 1e-6) : 1;
  for (size_t group = 0; group < gradients.size(); ++group) {
    const auto runs = count_updates(state, group, reduced.used);
    if (runs.empty())
      continue;
    if (shrink < 1)
      gradients[group].mul_(shrink);
    update_group(state.groups()[group], gradients[group], runs, settings, rate);
  }
}

} // namespace troupe
