#pragma once

#include "troupe/model.hpp"

#include <functional>

namespace troupe::testing {

/// Registers the built-in models and those of toy_models.cpp, which all take `toy_images`.
void register_toy_models();

/// What a test does inside a toy model after each forward pass: it may watch, throw, or
/// change the module and the output.
using model_probe = std::function<void(const batch&, torch::nn::Module&, model_output&)>;

/// Installs a probe until the end of the scope.
class scoped_probe {
public:
  explicit scoped_probe(model_probe probe);
  scoped_probe(const scoped_probe&) = delete;
  scoped_probe& operator=(const scoped_probe&) = delete;
  ~scoped_probe();
};

} // namespace troupe::testing
