#pragma once

#include "model/files/apply_request.hpp"
#include "model/files/recipe.hpp"
#include "troupe/model.hpp"

namespace troupe {

/// A model that has been built again, on the CPU and in evaluation mode, with its trained weights.
struct trained_model {
  /// Throws `input_error`.
  explicit trained_model(const apply_request& order);

  /// `model::predict`, checked to give one row for each sample.
  at::Tensor predict(const at::Tensor& inputs) const;

  /// The most tokens that a language model sees at once. Throws `input_error` for another model.
  int64_t context() const;

  /// From [samples, length] to the logits of each next token, [samples, length, vocabulary].
  at::Tensor token_logits(const at::Tensor& tokens) const;

  recipe made;
  model built;
};

/// Says something on standard error.
void remark(const std::string& text);

/// Writes what the model makes of a data file, as CSV.
void write_predictions(const trained_model& trained, const prediction_order& order, int output);

/// Writes a prompt and the model's continuation of it.
void write_sample(const trained_model& trained, const sampling_order& order, int output);

} // namespace troupe
