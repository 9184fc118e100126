#pragma once

#include "troupe/model.hpp"

namespace troupe {

/// Brings columns on any scale to a mean of 0 and a deviation of about 1, through two buffers.
struct standardizer {
  at::Tensor mean; ///< [columns]
  at::Tensor gain; ///< [columns]

  at::Tensor apply(const at::Tensor& rows) const;
  at::Tensor undo(const at::Tensor& rows) const;
};

/// Gives `module` the buffers `input_mean` and `input_gain`, measured on the file `samples`. If
/// that is undefined they wait for saved values. Throws `input_error` for a value that is not
/// finite.
standardizer standardize_inputs(torch::nn::Module& module, int64_t features,
                                const at::Tensor& samples);

/// The same for `target_mean` and `target_gain`.
standardizer standardize_targets(torch::nn::Module& module, const at::Tensor& labels);

} // namespace troupe
