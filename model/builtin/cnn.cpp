#include "model/builtin/cnn.hpp"

#include <ATen/ATen.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <cmath>

namespace troupe {
namespace {

/// How a sample is read as an image.
struct image_layout {
  int64_t channels = 1;
  int64_t height = 0;
  int64_t width = 0;
  bool channels_last = false;

  /// [samples, channels, height, width]
  at::Tensor images(const at::Tensor& inputs) const {
    return channels_last ? inputs.permute({0, 3, 1, 2})
                         : inputs.reshape({-1, channels, height, width});
  }
};

image_layout layout_of(const std::vector<int64_t>& shape) {
  constexpr int64_t most_colours = 4;
  image_layout layout;
  if (shape.size() == 1) {
    const auto side = std::llround(std::sqrt(shape[0]));
    if (side * side == shape[0])
      layout = {1, side, side};
  } else if (shape.size() == 2) {
    layout = {1, shape[0], shape[1]};
  } else if (shape.size() == 3 && shape[0] > most_colours && shape[2] <= most_colours) {
    layout = {shape[2], shape[0], shape[1], true};
  } else if (shape.size() == 3) {
    layout = {shape[0], shape[1], shape[2]};
  }
  if (layout.height < 4 || layout.width < 4)
    throw input_error(c10::str(
        "cnn needs images of 4 by 4 pixels or more in data.train, but a sample has the shape ",
        at::IntArrayRef(shape), "; use the model mlp for other data"));
  return layout;
}

torch::nn::Conv2d convolution(int64_t from, int64_t to) {
  // The batch norm that follows would cancel a bias.
  return torch::nn::Conv2d(torch::nn::Conv2dOptions(from, to, 3).padding(1).bias(false));
}

} // namespace

model make_cnn(const model_context& context) {
  const auto channels = context.options.integer("channels", 16, 1, 4096);
  const auto hidden = context.options.integer("hidden", 128, 1, 1 << 20);
  const auto dropout = context.options.number("dropout", 0.25, 0, 1);
  const auto layout = layout_of(context.sample_shape);
  const auto classes = context.options.integer("classes", context.classes, 2, 1 << 20);
  if (classes < 2)
    throw input_error("cnn is a classifier, and needs labels of two classes or more in [data]");
  const auto features = 2 * channels * (layout.height / 4) * (layout.width / 4);

  auto module = std::make_shared<torch::nn::Module>("cnn");
  auto conv1 = module->register_module("conv1", convolution(layout.channels, channels));
  auto norm1 = module->register_module("norm1", torch::nn::BatchNorm2d(channels));
  auto conv2 = module->register_module("conv2", convolution(channels, 2 * channels));
  auto norm2 = module->register_module("norm2", torch::nn::BatchNorm2d(2 * channels));
  auto fc1 = module->register_module("fc1", torch::nn::Linear(features, hidden));
  auto fc2 = module->register_module("fc2", torch::nn::Linear(hidden, classes));
  const auto classify = [=](const at::Tensor& inputs) {
    // Pooling is several times faster with the channels innermost.
    auto maps = conv1->forward(layout.images(inputs).to(at::MemoryFormat::ChannelsLast));
    maps = at::max_pool2d(norm1->forward(maps), 2).relu(); // [samples, channels, height / 2, ...]
    maps = at::max_pool2d(norm2->forward(conv2->forward(maps)), 2).relu();
    const auto activations = fc1->forward(maps.flatten(1)).relu_(); // [samples, hidden]
    return fc2->forward(at::dropout(activations, dropout, module->is_training()));
  };
  const auto forward = [=](const batch& samples) -> model_output {
    auto logits = classify(samples.inputs);
    return {.loss = at::cross_entropy_loss(logits, samples.targets), .logits = logits};
  };
  return {.module = module,
          .forward = forward,
          .classes = classes,
          .predict = classify,
          .split = {{"fc1", split_by::column}, {"fc2", split_by::row}}};
}

} // namespace troupe
