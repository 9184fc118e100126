#include "model/builtin_models.hpp"

#include "troupe/model.hpp"

#include <ATen/ATen.h>
#include <torch/nn/modules/linear.h>

#include <mutex>

namespace troupe {
namespace {

/// Flattens each sample, then `fc1`, ReLU, dropout and `fc2`.
model make_mlp(const model_context& context) {
  const auto hidden = context.options.integer("hidden", 256, 1, 1 << 20);
  const auto dropout = context.options.number("dropout", 0, 0, 1);
  const auto classes = context.options.integer("classes", 10, 2, 1 << 20);
  const auto features = c10::multiply_integers(context.sample_shape);

  auto module = std::make_shared<torch::nn::Module>("mlp");
  auto fc1 = module->register_module("fc1", torch::nn::Linear(features, hidden));
  auto fc2 = module->register_module("fc2", torch::nn::Linear(hidden, classes));
  auto forward = [=](const batch& samples) -> model_output {
    auto activations = fc1->forward(samples.inputs.flatten(1)).relu_(); // [samples, hidden]
    if (dropout > 0)
      activations = at::dropout(activations, dropout, samples.training);
    auto logits = fc2->forward(activations); // [samples, classes]
    return {.loss = at::cross_entropy_loss(logits, samples.targets), .logits = logits};
  };
  return {.module = module, .forward = forward, .classes = classes};
}

} // namespace

void register_builtin_models() {
  static std::once_flag once;
  std::call_once(once, [] { register_model("mlp", make_mlp); });
}

} // namespace troupe
