#pragma once

#include "model/torchscript/script_file.hpp"

#include <torch/nn/module.h>

namespace troupe {

/// A TorchScript module as a `torch::nn::Module`, which has the same tensors under the same names.
class script_module : public torch::nn::Module {
public:
  /// Throws `input_error`.
  explicit script_module(script_file file);

  /// Parts that were exported in evaluation mode, in a module that was not, stay in it.
  void train(bool on) override;

  /// Throws `std::runtime_error` with the script's own message.
  at::Tensor forward(const at::Tensor& inputs);

  /// `forward` of a copy in evaluation mode, so that it leaves no trace.
  at::Tensor try_out(const at::Tensor& inputs) const;

private:
  /// An attribute of the script, and the tensor that it was loaded with.
  struct attribute {
    torch::jit::Module owner;
    std::string name;
    at::Tensor tensor;
  };

  void mirror(const torch::jit::Module& part, torch::nn::Module& copy, const std::string& prefix);

  script_file file_;
  std::vector<torch::jit::Module> trained_parts_;
  std::vector<attribute> assigned_buffers_;
  std::vector<attribute> constants_; ///< No part of the state, so the trainer does not move them.
  at::Device constants_device_ = at::kCPU;
};

} // namespace troupe
