#pragma once

#include "model/apply/trained_model.hpp"
#include "model/data/data_set.hpp"

namespace troupe {

/// The files that `predict` was given, found to fit a model that has learnt from samples.
class prediction_data {
public:
  /// Throws `input_error`.
  prediction_data(const trained_model& trained, const prediction_order& order);

  int64_t size() const { return data_.train.inputs.samples(); }

  /// Samples in the shape, type and scale that the model had them in.
  at::Tensor inputs(int64_t begin, int64_t count) const;

  /// Undefined if there are none.
  at::Tensor labels(int64_t begin, int64_t count) const;

  /// The name of the id column and then its cells; none without `--id-column`.
  const std::vector<std::string>& ids() const { return ids_; }

private:
  void choose_shape(const recipe& made);
  void choose_scale(const recipe& made);

  std::vector<std::string> ids_;
  data_set data_;
  tensor_map files_;
  at::ScalarType type_;
  std::vector<int64_t> shape_; ///< Of a batch.
  bool as_bytes_ = false;      ///< Whether values are divided by 255.
};

/// The text or the tokens in `path`, for a model that has learnt from such. Throws `input_error`.
at::Tensor open_tokens(const recipe& made, const std::string& path);

} // namespace troupe
