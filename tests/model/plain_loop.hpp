#pragma once

#include "model/data/sample_order.hpp"
#include "model/registry/registry.hpp"
#include "tests/model/idx_files.hpp"
#include "tests/model/tensor_values.hpp"

#include <torch/nn/module.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <numbers>

namespace troupe::testing {

/// The oracle: a job's registered model, trained as one would in a single libtorch process, with
/// whole batches and torch::optim. It shares only the order of samples with the trainer.
class plain_loop {
public:
  /// Trains for `job.steps`.
  plain_loop(job_settings job, const toy_images& data)
      : model_(build_model(job, {job.options,
                                 {toy_images::side, toy_images::side},
                                 {},
                                 toy_images::classes,
                                 {},
                                 job.seed})) {
    std::vector<at::Tensor> parameters;
    for (const auto& parameter : model_.module->parameters())
      if (std::ranges::none_of(parameters, [&](auto& seen) { return seen.is_same(parameter); }))
        parameters.push_back(parameter);
    const auto optimizer = make_optimizer(parameters, job.optimizer);
    const sample_order order(data.size(), job.batch, job.seed, job.shuffle);
    std::vector<int64_t> samples;
    for (int64_t step = 0; step < *job.steps; ++step) {
      order.select(step, {0, order.batch_size(step)}, samples);
      auto input = whole(data);
      input.inputs = input.inputs.index_select(0, at::tensor(samples));
      input.targets = input.targets.index_select(0, at::tensor(samples));
      input.step = step;
      optimizer->zero_grad();
      const auto loss = model_.forward(input).loss;
      loss.backward();
      if (job.optimizer.clip > 0)
        torch::nn::utils::clip_grad_norm_(parameters, job.optimizer.clip);
      optimizer->param_groups()[0].options().set_lr(rate(job, static_cast<double>(step)));
      optimizer->step();
      losses_.push_back(loss.item<double>());
    }
  }

  /// The loss of each step.
  const std::vector<double>& losses() const { return losses_; }

  /// What `model.safetensors` should hold.
  tensor_values weights() const {
    tensor_values all;
    for (const auto& tensors :
         {model_.module->named_parameters(), model_.module->named_buffers()}) {
      for (const auto& item : tensors) {
        const auto flat = item.value().detach().to(at::kDouble).contiguous();
        all[item.key()].assign(flat.data_ptr<double>(), flat.data_ptr<double>() + flat.numel());
      }
    }
    return all;
  }

  /// The mean loss and the accuracy on `data`.
  std::pair<double, double> score(const toy_images& data) const {
    auto input = whole(data);
    input.training = false;
    model_.module->eval();
    const auto output = model_.forward(input);
    return {output.loss.item<double>(),
            output.logits.argmax(1).eq(input.targets).to(at::kDouble).mean().item<double>()};
  }

private:
  static std::unique_ptr<torch::optim::Optimizer>
  make_optimizer(const std::vector<at::Tensor>& parameters, const optimizer_settings& settings) {
    if (settings.name == optimizer_kind::sgd) {
      auto options = torch::optim::SGDOptions(settings.lr).momentum(settings.momentum);
      options.weight_decay(settings.weight_decay.value_or(options.weight_decay()));
      return std::make_unique<torch::optim::SGD>(parameters, options);
    }
    auto options = torch::optim::AdamWOptions(settings.lr).eps(settings.eps);
    options.betas({settings.beta1, settings.beta2});
    options.weight_decay(settings.weight_decay.value_or(options.weight_decay()));
    return std::make_unique<torch::optim::AdamW>(parameters, options);
  }

  static double rate(const job_settings& job, double step) {
    const auto& settings = job.optimizer;
    const auto warmup = static_cast<double>(settings.warmup_steps);
    if (step < warmup || settings.schedule == schedule_kind::constant)
      return settings.lr * std::min(1.0, (step + 1) / std::max(warmup, 1.0));
    const auto angle =
        std::numbers::pi * (step - warmup) / (static_cast<double>(*job.steps) - warmup);
    return std::lerp(settings.min_lr, settings.lr, std::pow(std::cos(angle / 2), 2));
  }

  batch whole(const toy_images& data) const {
    const auto type = model_.module->parameters().front().scalar_type();
    const auto pixels = at::tensor(data.pixels).view({-1, toy_images::side, toy_images::side});
    return {.inputs = pixels.to(type) / 255, .targets = at::tensor(data.labels).to(at::kLong)};
  }

  model model_;
  std::vector<double> losses_;
};

} // namespace troupe::testing
