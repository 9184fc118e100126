#pragma once

#include <torch/nn/module.h>

namespace troupe {

/// Puts a module in evaluation mode. Afterwards each of its parts is back in the mode that it had.
class evaluation_mode {
public:
  explicit evaluation_mode(const std::shared_ptr<torch::nn::Module>& root)
      : evaluation_mode(*root) {}
  explicit evaluation_mode(torch::nn::Module& root) : modes_{{&root, root.is_training()}} {
    for (const auto& module : root.modules(/*include_self=*/false))
      modes_.emplace_back(module.get(), module->is_training());
    root.eval();
  }
  evaluation_mode(const evaluation_mode&) = delete;
  evaluation_mode& operator=(const evaluation_mode&) = delete;
  ~evaluation_mode() {
    for (const auto& [module, training] : modes_) // Parents come before their children.
      module->train(training);
  }

private:
  std::vector<std::pair<torch::nn::Module*, bool>> modes_;
};

} // namespace troupe
