#pragma once

#include "troupe/errors.hpp"
#include "troupe/model_options.hpp"
#include "troupe/source.hpp"
#include "troupe/split.hpp"

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

namespace troupe {

/// The samples of one forward pass, on the model's device. There is at least one.
struct batch {
  at::Tensor inputs;    ///< The tensor called "inputs", if there is one.
  at::Tensor targets;   ///< The tensor called "targets", if there is one.
  int64_t step = 0;     ///< Steps done before this one.
  int rank = 0;         ///< This worker's rank in the current generation.
  bool training = true; ///< False while held-out data is scored.
  std::stop_token stop; ///< Once it is set the result will be dropped: return or throw soon.
  tensor_map tensors;   ///< All that the source gave, each with one row for each sample.

  /// One of `tensors`. Throws, with their names, if there is no such one.
  const at::Tensor& operator[](const std::string& name) const;
};

/// What a model makes of a batch.
struct model_output {
  at::Tensor loss;   ///< One number: the mean over the batch's samples.
  at::Tensor logits; ///< [samples, classes], from a classifier.
};

/// A child of a model's module that works without the others, and so can have workers of its own.
struct tower {
  std::string name; ///< Under which the child is registered.
  /// Real numbers, with one row for each sample.
  std::function<at::Tensor(const batch&)> encode;
};

/// Something to train.
struct model {
  /// Owns the parameters and buffers. Build it on the CPU; the trainer moves it.
  std::shared_ptr<torch::nn::Module> module;
  std::function<model_output(const batch&)> forward;
  int64_t classes = 0; ///< Above 0 for a classifier, whose labels are the batch's "targets".
  source train;
  source test; ///< Scored as `job.eval-every` says, and at the end. It cannot be a stream.
  /// Outputs for "inputs" alone, with one row for each sample. The `predict` command needs it.
  std::function<at::Tensor(const at::Tensor& inputs)> predict;
  split_plan split{};          ///< The layers that `job.tensor-parallel` splits.
  std::vector<tower> towers{}; ///< With `join`, they take the place of `forward`.
  /// The loss from what each tower has made of a batch. Of that it is given only the "targets".
  std::function<model_output(const tensor_map& encoded, const batch&)> join{};
  /// Turns the mean loss of the held-out samples into the test loss that is reported.
  std::function<double(double mean)> test_loss{};
};

/// What a model is built from.
struct model_context {
  model_options& options;            ///< Keys that the factory never asks for are refused.
  std::vector<int64_t> sample_shape; ///< The sizes of one sample of `data.train`.
  std::stop_token stop;              ///< Set when the job is cancelled.
  int64_t classes = 0; ///< How many the labels of `[data]` have; 0 if they are not classes.
  /// The files of `[data]` under their keys, such as "train": mapped, read-only and in their stored
  /// type. There are none when a trained model is built again to predict.
  tensor_map files;
  uint64_t seed = 0;  ///< `job.seed`
  std::string format; ///< Of `data.train`: "idx", "npy", "table", "text" or "tokens"; else empty.
};

/// Builds a model. libtorch's generator has been seeded with `job.seed`.
using model_factory = std::function<model(const model_context&)>;

/// Makes `name` a value of `job.model` in this program. Throws if the name is taken.
void register_model(const std::string& name, model_factory factory);

/// Copies a safetensors file, a checkpoint or a run's latest weights into `module`. With a
/// `prefix`, it takes what a loop has wrapped under that. Unless all fit, it throws `input_error`
/// and changes nothing.
void load_model(torch::nn::Module& module, const std::filesystem::path& path,
                const std::string& prefix = {});

} // namespace troupe
