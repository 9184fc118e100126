#pragma once

#include "model/parallel/tensor_cuts.hpp"

namespace troupe {

/// Leaves each layer with this rank's shards, and has its `forward` work with the other ranks.
void split_layers(const std::vector<planned_layer>& layers, const tensor_group& group,
                  const std::function<void()>& before_use = {});

bool is_split(const torch::nn::LinearImpl& layer);

/// The peers of `group`. Throws `input_error` unless they have its rank and size.
collectives& checked_peers(const tensor_group& group);

/// All ranks' `own`, which may differ in their size along `dim`. They have no gradient.
std::vector<at::Tensor> gather_along(collectives& peers, const at::Tensor& own, int64_t dim);

} // namespace troupe
