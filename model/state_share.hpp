#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace troupe {

/// Under `job.shard-optimizer`, the optimizer's state is cut into this many **slices**.
inline constexpr int slice_count = 256;

/// Numbers of slices, ascending.
using slice_list = std::vector<uint16_t>;

/// From this size of the weights on, all holders share the saving.
inline constexpr size_t least_shared_weight_bytes = size_t{16} << 20U;

/// What a holder has of the state.
struct holding {
  bool shares = false; ///< It saves together with the others, and can do so as it is.
  bool sliced = false; ///< Of the optimizer's state it has only `slices`.
  slice_list slices;

  bool operator==(const holding&) const = default;
};

/// What one of the `count` workers that save or load a checkpoint has to do.
struct state_share {
  int index = 0; ///< The first saves all that is not shared out.
  int count = 1;
  bool sliced = false; ///< Of the optimizer's state it takes only `slices`.
  slice_list slices;
};

} // namespace troupe
