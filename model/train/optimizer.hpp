#pragma once

#include "config/job_settings.hpp"
#include "model/tensors/training_state.hpp"
#include "model/train/reducer.hpp"

#include <vector>

namespace troupe {

/// Clips `gradients`, one for each group, and updates the parameters that the step used, with one
/// fused call for each group. Of a sliced state it updates the slices that are held.
void apply_update(training_state& state, const std::vector<at::Tensor>& gradients,
                  const reduced_step& reduced, const optimizer_settings& settings, double rate);

} // namespace troupe
