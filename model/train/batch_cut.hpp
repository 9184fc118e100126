#pragma once

#include "model/data/sample_order.hpp"
#include "model/exchange/shares.hpp"

namespace troupe {

/// One of `count` workers, or replicas, that share out a batch.
struct batch_sharer {
  int index = 0;
  int count = 1;
  const shares* dealt = nullptr; ///< Null for even ones.
};

/// What one sharer learns of a global batch.
struct batch_share {
  std::vector<index_range> pieces; ///< Each starts from the same buffers.
  int first_shard = 0;             ///< In exact mode, where each piece is a shard.
  int64_t own_units = 0;
  int64_t all_units = 0;
  int first_sharer = 0; ///< The one that has the first samples.
};

/// How the trainer cuts a global batch into shares, and those into micro-batches.
struct batch_cut {
  int64_t micro_batch = 1; ///< The most samples in one forward pass.
  int shards = 0;          ///< 0 outside exact mode.
  /// Batch norm fails on one sample, unless the job was laid out for that.
  bool needs_pairs = false;
  /// Whether the result depends on the micro-batches, so that only whole ones may move.
  bool is_fixed = false;

  /// Even micro-batches, none of them empty.
  std::vector<index_range> passes_over(index_range piece) const;

  batch_share share_of(int64_t samples, batch_sharer sharer) const;
};

} // namespace troupe
