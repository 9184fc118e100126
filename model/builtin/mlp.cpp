#include "model/builtin/mlp.hpp"

#include "model/builtin/standardizer.hpp"
#include "model/data/array_header.hpp"

#include <ATen/ATen.h>
#include <torch/nn/modules/linear.h>

#include <cmath>
#include <optional>

namespace troupe {
namespace {

/// Undefined if the job has no such file.
at::Tensor file_or_none(const model_context& context, const std::string& key) {
  const auto found = context.files.find(key);
  return found == context.files.end() ? at::Tensor() : found->second;
}

/// 0 for regression.
int64_t choose_classes(const model_context& context) {
  const auto classes = context.options.integer("classes", context.classes, 0, max_classes);
  if (classes == 1)
    throw input_error("model.classes must be 2 or more, or 0 for regression");
  if (classes == 0 && context.classes > 0)
    throw input_error("model.classes is 0, but the labels are taken for classes; for regression "
                      "set data.label-type = numbers");
  return classes;
}

bool choose_standardizing(const model_context& context, bool regression) {
  // Asking makes the key part of a job's identity, which checkpoints of IDX classifiers lack.
  const bool idx = context.format == "idx" || context.format.empty();
  if (idx && !regression && !context.options.has("standardize"))
    return false;
  const auto samples = file_or_none(context, "train");
  const bool pixels =
      context.sample_shape.size() > 1 || (samples.defined() && samples.scalar_type() == at::kByte);
  return context.options.boolean("standardize", !pixels);
}

} // namespace

model make_mlp(const model_context& context) {
  const auto labels = file_or_none(context, "train-labels");
  if (context.sample_shape.empty())
    throw input_error("the model \"mlp\" needs a table or an array of samples in data.train");
  if (!context.files.empty() && !labels.defined())
    throw input_error("data.train has no labels; name their file in data.train-labels, or their "
                      "column of a table in data.label-column");
  const auto hidden = context.options.integer("hidden", 256, 1, 1 << 20);
  const auto dropout = context.options.number("dropout", 0, 0, 1);
  const auto classes = choose_classes(context);
  const auto features = c10::multiply_integers(context.sample_shape);

  auto module = std::make_shared<torch::nn::Module>("mlp");
  auto fc1 = module->register_module("fc1", torch::nn::Linear(features, hidden));
  auto fc2 =
      module->register_module("fc2", torch::nn::Linear(hidden, std::max<int64_t>(classes, 1)));
  std::optional<standardizer> input_scale;
  if (choose_standardizing(context, classes == 0))
    input_scale = standardize_inputs(*module, features, file_or_none(context, "train"));
  const auto outputs_for = [=](const at::Tensor& samples, bool training) {
    const auto inputs = samples.flatten(1); // [samples, features]
    auto activations = fc1->forward(input_scale ? input_scale->apply(inputs) : inputs).relu_();
    if (dropout > 0)
      activations = at::dropout(activations, dropout, training); // [samples, hidden]
    return fc2->forward(activations);                            // [samples, classes or 1]
  };

  model built{.module = module,
              .classes = classes,
              .split = {{"fc1", split_by::column}, {"fc2", split_by::row}}};
  if (classes > 0) {
    built.forward = [=](const batch& samples) -> model_output {
      const auto logits = outputs_for(samples.inputs, samples.training);
      return {.loss = at::cross_entropy_loss(logits, samples.targets), .logits = logits};
    };
    built.predict = [=](const at::Tensor& inputs) { return outputs_for(inputs, false); };
    return built;
  }
  const auto target_scale = standardize_targets(*module, labels);
  built.forward = [=](const batch& samples) -> model_output {
    const auto outputs = outputs_for(samples.inputs, samples.training);
    const auto targets = samples.targets.to(outputs.scalar_type()).view({-1, 1});
    return {.loss = at::mse_loss(outputs, target_scale.apply(targets))};
  };
  built.predict = [=](const at::Tensor& inputs) {
    return target_scale.undo(outputs_for(inputs, false));
  };
  built.test_loss = [=](double mean) { return std::sqrt(mean) / target_scale.gain.item<double>(); };
  return built;
}

} // namespace troupe
