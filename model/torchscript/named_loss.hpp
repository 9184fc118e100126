#pragma once

#include "troupe/model.hpp"

namespace troupe {

/// A loss that `model.loss` can name.
class named_loss {
public:
  /// Throws `input_error`.
  explicit named_loss(model_options& options);

  /// Whether outputs are the logits, or the logarithms of the probabilities, of several classes.
  bool takes_logits() const { return kind_ == kind::cross_entropy || kind_ == kind::nll; }

  /// The number of classes that outputs of this shape choose from; 0 if they are values.
  int64_t classes_of(const at::Tensor& outputs) const;

  /// What outputs say: a classifier's logits, or values.
  at::Tensor prediction(const at::Tensor& outputs) const;

  /// Throws `input_error` if the shapes do not fit. It never broadcasts.
  at::Tensor operator()(const at::Tensor& outputs, const at::Tensor& targets) const;

private:
  enum class kind { cross_entropy, nll, binary_cross_entropy, mse, l1, huber };

  std::string name_;
  kind kind_;
};

} // namespace troupe
