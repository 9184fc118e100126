#pragma once

#include "model/registry/tower_model.hpp"
#include "model/train/training_core.hpp"

namespace troupe {

/// The model's towers in the order of `job.towers`. Throws `input_error` unless that names all.
std::vector<tower> choose_towers(const model& built, const job_settings& job);

/// One member's share of a pass through towers that have workers of their own. The replicas of each
/// tower share out the samples. Then every member gets all that was encoded and computes the loss
/// of the whole batch, from which each has the gradient of its own rows with no further exchange.
struct tower_pass {
  scored_pass run(index_range range, bool training) const;

  /// Adds the gradient of this step's batch.
  void learn() const;

  training_core& core;
  const std::vector<tower>& towers;
  const mesh_seat& seat;
  collectives& peers; ///< All members.
  const work_scope& scope;
};

} // namespace troupe
