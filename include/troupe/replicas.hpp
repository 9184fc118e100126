#pragma once

#include "troupe/collectives.hpp"

namespace torch::nn {
class Module; // NOLINT(readability-identifier-naming): libtorch's name.
}

// Data parallelism in a process group or a world, whose members each have a copy of one model.
// All members make these calls, and all throw `input_error` if their shapes or types differ.

namespace troupe {

/// Gives all members rank 0's parameters and buffers.
void broadcast_weights(collectives& peers, const torch::nn::Module& module);

/// Replaces the gradients by their mean over the members, with the same bits on all. Call it
/// between `backward` and the optimizer's `step`.
///
/// `weight` is how much this member counts, such as the number of samples that its loss is the
/// mean of. A member that has no gradient for a parameter adds zeros, and a parameter for which
/// none has one gets none. Sparse gradients become dense. Throws `input_error` if the first values
/// of the parameters show that the members have different weights.
void average_gradients(collectives& peers, const std::vector<at::Tensor>& parameters,
                       double weight = 1);
void average_gradients(collectives& peers, const torch::nn::Module& module, double weight = 1);

} // namespace troupe
