#pragma once

#include "config/model_options.hpp"

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

namespace torch::nn {
class Module; // NOLINT(readability-identifier-naming): libtorch's name.
}

namespace troupe {

/// The samples of one forward pass, on the model's device. There is at least one.
struct batch {
  at::Tensor inputs;    ///< [samples, sample_shape...], of the type of the model's first parameter.
  at::Tensor targets;   ///< [samples]: int64 for whole numbers; undefined without a labels file.
  int64_t step = 0;     ///< Steps done before this one.
  int rank = 0;         ///< This worker's rank in the current generation.
  bool training = true; ///< False while held-out data is scored.
  std::stop_token stop; ///< Once it is set the result will be dropped: return or throw soon.
};

/// What a model makes of a batch.
struct model_output {
  at::Tensor loss;   ///< One number: the mean over the batch's samples.
  at::Tensor logits; ///< [samples, classes], from a classifier.
};

/// Something to train.
struct model {
  /// Owns the parameters and buffers. Build it on the CPU; the trainer moves it.
  std::shared_ptr<torch::nn::Module> module;
  std::function<model_output(const batch&)> forward;
  int64_t classes = 0; ///< Above 0 for a classifier, whose labels are then checked against it.
};

/// What a model is built from.
struct model_context {
  model_options& options;            ///< Keys that the factory never asks for are refused.
  std::vector<int64_t> sample_shape; ///< The sizes of one sample of `data.train`.
  std::stop_token stop;              ///< Set when the job is cancelled.
};

/// Builds a model. libtorch's generator has been seeded with `job.seed`.
using model_factory = std::function<model(const model_context&)>;

/// Makes `name` a value of `job.model` in this program. Throws if the name is taken.
void register_model(const std::string& name, model_factory factory);

} // namespace troupe
